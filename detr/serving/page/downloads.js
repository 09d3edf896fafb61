// Files of what the page shows, in the forms of `detr predict`.

import { drawMarks } from "./marks.js";

const COLUMNS = ["file", "frame", "time", "name", "category_id", "score", "x", "y", "width", "height"];

export function saveJson(name, rows) {
  save(name, ".json", new Blob([JSON.stringify(rows.map((row) => ({ file: name, ...row }))), "\n"]));
}

export function saveCsv(name, rows) {
  const lines = rows.map((row) => [
    name, row.frame ?? "", "", row.name, row.category_id, +row.score.toFixed(4), ...row.bbox.map((x) => +x.toFixed(2)),
  ]);
  // The mark tells Excel that this is UTF-8.
  save(name, ".csv", new Blob(["\ufeff", ...[COLUMNS, ...lines].map((line) => `${line.map(cell).join(",")}\r\n`)]));
}

export async function savePicture(name, picture, rows, look) {
  const canvas = new OffscreenCanvas(picture.width, picture.height), pen = canvas.getContext("2d");
  pen.fillStyle = "white";
  pen.fillRect(0, 0, picture.width, picture.height);
  pen.drawImage(picture, 0, 0);
  drawMarks(pen, rows, look, Math.max(1, Math.sqrt(picture.width * picture.height) / 800));
  save(name, "-drawn.jpg", await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 }));
}

// An apostrophe keeps a spreadsheet from running a name as a formula.
function cell(value) {
  if (typeof value !== "string") return value;
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function save(name, ending, content) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(content);
  link.download = name.replace(/\.\w+$/, "") + ending;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
