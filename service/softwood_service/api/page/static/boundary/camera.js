// Zooming and moving the view of a canvas, by mouse, wheel or fingers.

const MOST_ZOOM = 200;
const CLICK_SLACK = 5;

export class Camera {
  zoom = 1;
  x = 0;
  y = 0;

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
      this.zoomBy(
        Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 100),
        event.offsetX,
        event.offsetY,
      );
    };
    canvas.addEventListener("wheel", onwheel, { passive: false });
  }

  /** Where a point of the layout is on the canvas. */
  project({ x, y }) {
    return [x * this.zoom + this.x, y * this.zoom + this.y];
  }

  /** Zoom, keeping the canvas's point (x, y) where it is. */
  zoomBy(factor, x, y) {
    const zoom = Math.min(Math.max(this.zoom * factor, 1), MOST_ZOOM);
    this.#move(zoom, x - ((x - this.x) * zoom) / this.zoom, y - ((y - this.y) * zoom) / this.zoom);
  }

  /** Bring a point of the layout to the middle, as far as the edges allow. */
  centre({ x, y }, factor = 1) {
    const zoom = Math.min(Math.max(this.zoom * factor, 1), MOST_ZOOM);
    this.#move(
      zoom,
      this.canvas.clientWidth / 2 - x * zoom,
      this.canvas.clientHeight / 2 - y * zoom,
    );
  }

  sees(point) {
    const [x, y] = this.project(point);
    return (
      x > 20 && y > 20 && x < this.canvas.clientWidth - 20 && y < this.canvas.clientHeight - 20
    );
  }

  reset() {
    this.#move(1, 0, 0);
  }

  #move(zoom, x, y) {
    const within = (at, size) => Math.min(0, Math.max(at, size * (1 - zoom)));
    [this.zoom, this.x, this.y] = [
      zoom,
      within(x, this.canvas.clientWidth),
      within(y, this.canvas.clientHeight),
    ];
    this.canvas.classList.toggle("zoomed", zoom > 1);
    this.onmove();
  }
}
