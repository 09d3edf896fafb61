// A canvas that shows one picture, to be zoomed and moved by mouse, touch or keys.

const MOST_SCALE = 16;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export class Viewer {
  #pointers = new Map();
  #zoom = 1; // times the scale at which the picture fits
  #centre = [0.5, 0.5]; // what lies in the middle, in fractions of the picture

  // `overlay(pen, unit)` draws on the picture, and `zoomed(scale)` is told of each change.
  constructor(canvas, overlay, zoomed) {
    Object.assign(this, { canvas, overlay, zoomed, picture: null });
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / (event.deltaMode ? 12 : 400)), [event.offsetX, event.offsetY]);
    }, { passive: false });
    canvas.ondblclick = (event) => this.zoomBy(2, [event.offsetX, event.offsetY]);
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    canvas.onpointermove = (event) => this.#drag(event.pointerId, [event.offsetX, event.offsetY]);
    canvas.onkeydown = (event) => {
      const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[event.key], arrow = ARROWS[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey || (factor === undefined && !arrow)) return;
      event.preventDefault();
      arrow ? this.#move(arrow.map((step) => 60 * step)) : this.zoomBy(factor);
    };
  }

  show(picture, keepView = false) {
    this.picture = picture;
    this.zoomBy(keepView ? 1 : 0);
  }

  // The place under `point` stays where it is. A factor of 0 fits the picture.
  zoomBy(factor, point) {
    if (!this.picture) return;
    const before = this.#zoom;
    this.#zoom = Math.max(1, Math.min(before * factor, (MOST_SCALE * before) / this.#scale));
    this.#move(this.#room.map((side, axis) => (point ? (point[axis] - side / 2) * (1 - this.#zoom / before) : 0)));
  }

  draw() {
    const { canvas, picture } = this, room = this.#room, scale = picture && this.#scale;
    if (!scale) return;
    [canvas.width, canvas.height] = room.map((side) => Math.round(side * devicePixelRatio));
    canvas.classList.toggle("zoomed", this.#zoom > 1);
    const corner = this.#sides.map((side, axis) => {
      const margin = Math.min(0.5, room[axis] / (2 * side * scale));
      this.#centre[axis] = Math.max(margin, Math.min(1 - margin, this.#centre[axis]));
      return room[axis] / 2 - this.#centre[axis] * side * scale;
    });
    const pen = canvas.getContext("2d");
    pen.setTransform(...[scale, 0, 0, scale, ...corner].map((value) => value * devicePixelRatio));
    pen.imageSmoothingQuality = "high";
    pen.drawImage(picture, 0, 0);
    this.overlay(pen, 1 / scale);
    this.zoomed(scale);
  }

  get #room() { return [this.canvas.clientWidth, this.canvas.clientHeight]; }
  get #sides() { return [this.picture.width, this.picture.height]; }
  get #scale() { return this.#zoom * Math.min(...this.#room.map((side, axis) => side / this.#sides[axis])); }

  #move(shift) {
    this.#centre = this.#centre.map((at, axis) => at - shift[axis] / (this.#sides[axis] * this.#scale));
    this.draw();
  }

  #drag(id, now) {
    const before = this.#pointers.get(id), other = [...this.#pointers.values()].find((each) => each !== before);
    if (!before) return;
    this.#pointers.set(id, now);
    const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
    other ? this.zoomBy(apart(now) / apart(before), other) : this.#move([now[0] - before[0], now[1] - before[1]]);
  }
}
