// A tree that can be explored: by pointer, by keyboard and by its zoom buttons.

import { h, repeatButton } from "../parts/dom.js";
import { count } from "../parts/format.js";
import { Camera } from "./camera.js";
import { layOut } from "./layout.js";
import { marksOf, paint } from "./paint.js";

const REACH = 16;
const KEYS = "Arrow keys go to a node’s parent, children and siblings; plus and minus zoom.";

/** Gives {element, zooms, show(tree, path, colourOf, node), select(node)}. It tells `onselect`. */
export function treeMap(onselect, signal) {
  const canvas = h("canvas", { tabindex: 0, role: "application", onkeydown });
  canvas.ariaDescription = KEYS;
  const overlay = h("div", { "aria-hidden": "true" });
  const camera = new Camera(canvas, repaint, (x, y) => select(nodeAt(x, y)));
  const scene = { tree: null, layout: null, path: [], selected: null };
  let [marks, frame, laidOut] = [[], 0, []];

  function repaint() {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      if (!arrange()) return;
      marks = marksOf(camera, scene, paint(canvas, camera, scene));
      overlay.replaceChildren(...marks.map(({ element }) => element).reverse());
      fetchRows(scene.tree);
    });
  }

  /** Bring the layout up to date. False while there is no tree, or the canvas is hidden. */
  function arrange() {
    const [{ tree }, width, height] = [scene, canvas.clientWidth, canvas.clientHeight];
    if (!tree || !width) return false;
    const shape = [tree, tree.nodes.length, width, height];
    if (shape.some((each, at) => each !== laidOut[at]))
      scene.layout = layOut(tree.nodes, width, height);
    laidOut = shape;
    return true;
  }

  async function fetchRows(tree) {
    const { selected } = scene;
    const lacked = !("row" in selected.example);
    const wanted = [selected, ...marks.filter(({ wantsRow }) => wantsRow).map(({ node }) => node)];
    // Without rows the nodes still show their labels, and the next repaint tries again.
    if (!(await tree.fetchRows(wanted).catch(() => false))) return;
    if (lacked && selected === scene.selected) onselect(selected);
    repaint();
  }

  function nodeAt(x, y) {
    const mark = marks.find(
      (each) => Math.abs(each.x - x) * 2 < each.width && Math.abs(each.y - y) * 2 < each.height,
    );
    if (mark) return mark.node;
    let [nearest, least] = [null, REACH];
    for (const node of scene.tree?.nodes ?? []) {
      const [nodeX, nodeY] = camera.project(node);
      const distance = Math.hypot(nodeX - x, nodeY - y);
      if (distance < least) [nearest, least] = [node, distance];
    }
    return nearest;
  }

  function select(node) {
    if (!node) return;
    scene.selected = node;
    if (camera.zoom > 1 && arrange() && !camera.sees(node, 20)) camera.centre(node);
    onselect(node);
    repaint();
  }

  function zoom(factor) {
    if (!arrange()) return;
    if (camera.sees(scene.selected, 20)) camera.centre(scene.selected, factor);
    else camera.zoomBy(factor);
  }

  function onkeydown(event) {
    const node = scene.selected;
    if (!node || event.ctrlKey || event.metaKey || event.altKey) return;
    const siblings = node.above?.below ?? [node];
    const beside = (step) => select(siblings.at((siblings.indexOf(node) + step) % siblings.length));
    const action = {
      ArrowUp: () => select(node.above),
      ArrowDown: () =>
        select(node.below.find((each) => scene.path.includes(each)) ?? node.below[0]),
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      "+": () => zoom(2),
      "=": () => zoom(2),
      "-": () => zoom(1 / 2),
      0: () => camera.reset(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  function show(tree, path, colourOf, node) {
    Object.assign(scene, { tree, path, colourOf });
    canvas.ariaLabel = `Tree of ${count(tree.nodes.length, "node")}`;
    select(node);
  }

  const resizing = new ResizeObserver(() => camera.reset());
  resizing.observe(canvas);
  signal.addEventListener("abort", () => resizing.disconnect());

  const zooms = h(
    "div.row",
    repeatButton("+", "Zoom in", () => zoom(2)),
    repeatButton("−", "Zoom out", () => zoom(1 / 2)),
    repeatButton("Fit", null, () => camera.reset()),
  );
  return { element: h("div.map", canvas, overlay), zooms, show, select };
}
