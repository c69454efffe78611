// Zooming and moving the view of a canvas, by mouse, wheel or fingers.

const MOST_ZOOM = 200;
const CLICK_SLACK = 5;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Camera {
  zoom = 1;
  x = 0;
  y = 0;
  size = [0, 0];

  /** `onclick(x, y)` is called for a press that did not move. */
  constructor(canvas, onmove, onclick) {
    Object.assign(this, { canvas, onmove });
    const pointers = new Map();
    let travelled = 0;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      travelled = pointers.size ? Infinity : 0;
      pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    });
    canvas.addEventListener("pointermove", ({ pointerId, offsetX: x, offsetY: y }) => {
      if (!pointers.has(pointerId)) return;
      const [lastX, lastY] = pointers.get(pointerId);
      const still = [...pointers].find(([id]) => id !== pointerId)?.[1];
      pointers.set(pointerId, [x, y]);
      travelled += Math.hypot(x - lastX, y - lastY);
      if (!still) return this.#move(this.zoom, this.x + x - lastX, this.y + y - lastY);
      const apart = (across, down) => Math.hypot(across - still[0], down - still[1]) || 1;
      this.zoomBy(apart(x, y) / apart(lastX, lastY), ...still);
    });
    canvas.addEventListener("pointerup", ({ offsetX, offsetY }) => {
      if (travelled < CLICK_SLACK) onclick(offsetX, offsetY);
    });
    canvas.addEventListener("lostpointercapture", ({ pointerId }) => pointers.delete(pointerId));
    canvas.addEventListener("dblclick", ({ offsetX, offsetY }) => this.zoomBy(2, offsetX, offsetY));
    const onwheel = (event) => {
      // The wheel alone scrolls the page, until the tree has been clicked.
      if (!event.ctrlKey && !event.metaKey && document.activeElement !== canvas) return;
      event.preventDefault();
      const { deltaY, offsetX, offsetY } = event;
      this.zoomBy(Math.exp(-clamp(deltaY, -30, 30) / 100), offsetX, offsetY);
    };
    canvas.addEventListener("wheel", onwheel, { passive: false });
  }

  /** Where a point of the layout is on the canvas. */
  project({ x, y }) {
    return [x * this.zoom + this.x, y * this.zoom + this.y];
  }

  /** Whether a point of the layout is on the canvas, at least `margin` from its edges. */
  sees(point, margin) {
    const [[x, y], [width, height]] = [this.project(point), this.size];
    return Math.min(x, y, width - x, height - y) > margin;
  }

  /** Zoom, keeping the canvas's point (x, y) where it is: by default, its middle. */
  zoomBy(factor, x = this.size[0] / 2, y = this.size[1] / 2) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    this.#move(zoom, x - ((x - this.x) * zoom) / this.zoom, y - ((y - this.y) * zoom) / this.zoom);
  }

  /** Bring a point of the layout to the middle, as far as the edges allow. */
  centre({ x, y }, factor = 1) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    this.#move(zoom, this.size[0] / 2 - x * zoom, this.size[1] / 2 - y * zoom);
  }

  /** Show the whole layout, on the canvas as large as it is now. */
  reset() {
    this.size = [this.canvas.clientWidth, this.canvas.clientHeight];
    this.#move(1, 0, 0);
  }

  #move(zoom, x, y) {
    [this.x, this.y] = [x, y].map((at, axis) => clamp(at, this.size[axis] * (1 - zoom), 0));
    this.zoom = zoom;
    this.canvas.classList.toggle("zoomed", zoom > 1);
    this.onmove();
  }
}
