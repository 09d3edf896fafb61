// Drawing detections. The pen is in the picture's pixels, and `unit` of those make one of the screen.

const MOST_CAPTIONS = 30, SHOWN_POINT = 0.5;
const masks = new WeakMap();

export function drawMarks(pen, rows, { colours, captions }, unit) {
  const colourOf = (row) => colours.get(row.name) ?? [128, 128, 128];
  pen.lineJoin = "round";
  for (const row of rows.toReversed()) { // the best come out on top
    pen.fillStyle = `rgb(${colourOf(row)}, 0.43)`;
    pen.strokeStyle = `rgb(${colourOf(row)})`;
    pen.lineWidth = Math.max(unit, Math.min(2.5 * unit, Math.min(...row.bbox.slice(2)) / 12));
    if (row.segmentation) pen.fill(maskOf(row));
    if (row.corners) pen.stroke(new Path2D(`M${row.corners.join("L")}Z`));
    else pen.strokeRect(...row.bbox);
    if (row.keypoints) drawPoints(pen, row.keypoints, 3.5 * unit, unit);
  }
  if (!captions) return;

  // A crowd gets its captions once zooming has left room for them.
  const { a: scale, e: left, f: top } = pen.getTransform(), { width, height } = pen.canvas;
  const view = [-left / scale, -top / scale, width / scale, height / scale];
  const inView = rows.filter((row) => overlap(row.bbox, view)), taken = [];
  pen.font = `600 ${12 * unit}px system-ui, sans-serif`;
  for (const row of inView.length <= MOST_CAPTIONS ? inView : []) {
    const text = `${row.name} ${row.score.toFixed(2)}`, [red, green, blue] = colourOf(row);
    const size = [pen.measureText(text).width + 8 * unit, 17 * unit];
    const anchor = row.corners?.reduce((a, b) => (b[1] < a[1] ? b : a)) ?? row.bbox;
    const x = Math.max(view[0], Math.min(anchor[0] - unit, view[0] + view[2] - size[0]));
    const tag = [x, Math.max(view[1], 0, anchor[1] - size[1]), ...size];
    if (taken.some((other) => overlap(tag, other))) continue;
    taken.push(tag);
    pen.fillStyle = `rgb(${red}, ${green}, ${blue})`;
    pen.fillRect(...tag);
    pen.fillStyle = 0.299 * red + 0.587 * green + 0.114 * blue > 140 ? "black" : "white";
    pen.fillText(text, tag[0] + 4 * unit, tag[1] + 13 * unit);
  }
}

function drawPoints(pen, triples, radius, unit) {
  [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [pen.strokeStyle, "white", unit];
  for (let place = 0; place < triples.length; place += 3) {
    if (triples[place + 2] < SHOWN_POINT) continue;
    pen.beginPath();
    pen.arc(triples[place], triples[place + 1], radius, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }
}

const overlap = (a, b) => [0, 1].every((axis) => a[axis] < b[axis] + b[axis + 2] && b[axis] < a[axis] + a[axis + 2]);

// A strip for each run of COCO's RLE, which goes down the columns.
function maskOf(row) {
  if (!masks.has(row)) {
    const path = new Path2D(), height = row.segmentation.size[0];
    let place = 0;
    runsOf(row.segmentation.counts).forEach((run, index) => {
      for (const end = place + run; place < end;) {
        const y = place % height, length = index % 2 ? Math.min(height - y, end - place) : run;
        if (index % 2) path.rect((place - y) / height, y, 1, length);
        place += length;
      }
    });
    masks.set(row, path);
  }
  return masks.get(row);
}

// As `runs_of` in tasks/masks/rle.py.
function runsOf(text) {
  const runs = [];
  let value = 0, weight = 1;
  for (const letter of text) {
    const bits = letter.charCodeAt(0) - 48;
    value += (bits % 32) * weight;
    weight *= 32;
    if (bits < 32) {
      runs.push(value - (bits >= 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0));
      [value, weight] = [0, 1];
    }
  }
  return runs;
}
