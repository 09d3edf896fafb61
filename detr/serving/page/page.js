// The page's state and controls. Each photo is sent once, with the lowest threshold, and the controls filter its rows.

import { saveCsv, saveJson, savePicture } from "./downloads.js";
import { drawMarks } from "./marks.js";
import { call, Failure } from "./server.js";
import { Viewer } from "./viewer.js";

const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

let classes = new Map(); // by name: threshold, colour, and the elements `on` and `count`
let threshold = null; // the slider's, once it has been moved
let current = null; // a photo: file, button, and in time rows and ms, or a failure
let camera = null; // its stream
let turn = Promise.resolve(); // photos are sent one after another
const photos = [];
const viewer = new Viewer(
  $("view"),
  (pen, unit) => drawMarks(pen, onFirstPage(shown()), look(), unit),
  (scale) => ($("zoom-fit").textContent = `${Math.round(100 * scale)}%`),
);

const confident = () => (current?.rows ?? []).filter((row) => row.score >= (threshold ?? classes.get(row.name)?.threshold));
const shown = () => confident().filter((row) => classes.get(row.name)?.on.checked);
const onFirstPage = (rows) => rows.filter((row) => !row.frame);
const look = () => ({ colours: new Map([...classes].map(([name, { colour }]) => [name, colour])), captions: $("captions").checked });

async function connect() {
  const model = await (await call("model")).json();
  $("model").textContent = model.name;
  document.title = `${model.name} · relation-detr`;
  classes = new Map(model.classes.map((each) => {
    const on = make("input", { type: "checkbox", role: "switch", onchange: refresh });
    on.checked = classes.get(each.name)?.on.checked ?? true;
    on.style.setProperty("--colour", `rgb(${each.colour})`);
    const row = make("label", { className: "row", title: each.name }), count = make("b");
    row.append(on, make("span", { textContent: each.name }), count);
    return [each.name, { ...each, on, count, row }];
  }));
  $("threshold").min = Math.min(0.05, ...model.classes.map((each) => Math.floor(100 * each.threshold) / 100));
  listClasses();
  refresh();
}

// Those that occur come first. The order stays while the controls are used.
function listClasses() {
  const present = new Set(confident().map((row) => row.name));
  const rows = [...classes.values()].toSorted((a, b) => present.has(b.name) - present.has(a.name)).map(({ row }) => row);
  if (rows.some((row, index) => row !== $("classes").children[index])) $("classes").replaceChildren(...rows);
}

function refresh() {
  const rows = shown(), all = confident(), ready = Boolean(current?.rows);
  const own = [...classes.values()].map((each) => each.threshold).sort((a, b) => a - b);
  const ends = [...new Set((threshold === null ? [own[0], own.at(-1)] : [threshold]).map((x) => x?.toFixed(2)))];
  $("level").textContent = ends.join(" to ") + (ends.length > 1 ? ", by class" : "");
  $("threshold").value = threshold ?? own[own.length >> 1];
  $("own").disabled = threshold === null;
  for (const { name, count } of classes.values()) count.textContent = ready ? all.filter((row) => row.name === name).length : "";

  const waiting = current && !ready && !current.failure, { width, height } = viewer.picture ?? {};
  const objects = `${rows.length.toLocaleString("en")} object${rows.length === 1 ? "" : "s"}`;
  $("total").textContent = ready ? objects : waiting ? "Looking…" : current ? "No result" : "No photo yet";
  $("file").textContent = current?.file.name ?? "";
  const pages = current?.rows?.some((row) => row.frame) ? " · first page shown" : "";
  $("time").textContent = ready ? `${Math.round(current.ms)} ms${width ? ` · ${width} × ${height}` : ""}${pages}` : "";
  $("frame").ariaBusy = Boolean(waiting);
  $("view").hidden = $("zoom").hidden = !viewer.picture;
  $("welcome").hidden = Boolean(viewer.picture || waiting);
  $("json").disabled = $("csv").disabled = !ready;
  $("picture").disabled = !(ready && viewer.picture);
  for (const photo of photos) {
    photo.button.ariaPressed = photo === current;
    photo.button.classList.toggle("failed", Boolean(photo.failure));
  }
  viewer.draw();
}

function tell(failure) {
  $("message").hidden = !failure;
  $("message").firstChild.textContent = failure?.message ?? "";
  $("retry").hidden = !failure?.mayPass;
}

async function detect(photo) {
  if (!classes.size) await connect();
  const response = await call(`detect?threshold=${$("threshold").min}`, photo.file);
  photo.ms = parseFloat(response.headers.get("Server-Timing")?.split("dur=")[1]);
  photo.rows = await response.json();
}

function send(photo) {
  photo.failure = null;
  turn = turn.then(async () => {
    try {
      await detect(photo);
      // The server draws what a browser cannot read, such as a TIFF.
      const picture = await decoded(photo) ?? await decoded(Object.assign(photo, { copy: await plainCopy(photo) }));
      const side = Math.min(picture.width, picture.height);
      const square = [(picture.width - side) / 2, (picture.height - side) / 2, side, side];
      photo.button.firstChild.getContext("2d").drawImage(picture, ...square, 0, 0, 96, 96);
      picture.close();
    } catch (error) {
      photo.failure = new Failure(`${photo.file.name}: ${error.message}`, error.mayPass);
    }
    photo === current ? await select(photo, true) : refresh();
  });
}

const plainCopy = async (photo) => (await call("detect?format=jpeg&threshold=1&captions=false", photo.file)).blob();
const decoded = (photo) => createImageBitmap(photo.copy ?? photo.file).catch(() => null);

// Only the photo on show is held decoded.
async function select(photo, keepView = false) {
  current = photo;
  const picture = await decoded(photo);
  if (photo !== current) return picture?.close();
  viewer.picture?.close();
  $("view").hidden = !picture;
  viewer.show(picture, keepView);
  tell(photo.failure);
  listClasses();
  refresh();
}

function add(files) {
  stopCamera();
  const added = [...files].map((file) => ({ file, button: make("button", { title: file.name, ariaLabel: file.name }) }));
  for (const photo of added) {
    photo.button.append(make("canvas", { width: 96, height: 96 }));
    photo.button.onclick = () => {
      stopCamera();
      select(photo);
    };
    $("strip").append(photo.button);
    photos.push(photo);
    send(photo);
  }
  if (added.length) select(added[0]);
}

async function film() {
  if (!navigator.mediaDevices) return $("capture").click(); // without HTTPS, a phone still takes single photos
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }).catch((error) => {
    throw new Failure(`The camera cannot be used (${error.message}). Connect one, and allow this page to use it.`);
  });
  stopCamera();
  camera = stream;
  $("camera").textContent = "Keep this frame";
  const video = make("video", { srcObject: stream, muted: true, playsInline: true });
  await video.play();
  while (camera === stream) {
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    canvas.getContext("2d").drawImage(video, 0, 0);
    const content = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
    const frame = { file: new File([content], `camera-${photos.length + 1}.jpg`) };
    await detect(frame);
    if (camera === stream) await select(frame, Boolean(current && !current.button));
  }
}

function stopCamera() {
  camera?.getTracks().forEach((track) => track.stop());
  camera = null;
  $("camera").textContent = "Camera";
}

$("choose").onclick = () => $("files").click();
$("files").onchange = $("capture").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
$("camera").onclick = () => {
  if (camera) return add(current && !current.button ? [current.file] : []);
  film().catch((failure) => {
    stopCamera();
    tell(failure);
  });
};
document.addEventListener("paste", ({ clipboardData }) => clipboardData.files.length && add(clipboardData.files));
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") add(event.dataTransfer.files);
};
$("threshold").oninput = $("own").onclick = ({ target }) => {
  threshold = target.valueAsNumber ?? null;
  refresh();
};
$("captions").onchange = refresh;
$("zoom-in").onclick = () => viewer.zoomBy(1.5);
$("zoom-out").onclick = () => viewer.zoomBy(1 / 1.5);
$("zoom-fit").onclick = () => viewer.zoomBy(0);
$("json").onclick = () => saveJson(current.file.name, shown());
$("csv").onclick = () => saveCsv(current.file.name, shown());
$("picture").onclick = () => savePicture(current.file.name, viewer.picture, onFirstPage(shown()), look());
$("retry").onclick = () => {
  tell(null);
  connect().then(() => {
    photos.filter((photo) => photo.failure?.mayPass).forEach(send);
    refresh();
  }, tell);
};
connect().catch(tell);
