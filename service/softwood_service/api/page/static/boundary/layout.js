// Where a tree's nodes go: in tiers while the leaves fit side by side, and otherwise in rings.

const LEAST_TIER_ROOM = 50;
const MOST_RELAXED = 400;
const MARGIN = 40;
const GOLDEN = (Math.sqrt(5) - 1) / 2;

/**
 * Sets `x` and `y` on `nodes`, which come parents first, to fill `width` by `height`.
 * Gives {tiered, room}, `room` being about the distance between neighbours. Linear in the nodes.
 */
export function layOut(nodes, width, height) {
  const levels = [];
  for (const { depth } of nodes) levels[depth] = (levels[depth] ?? 0) + 1;
  const leaves = nodes.filter(({ below }) => !below.length).length;
  const across = (width - 24) / leaves;
  const down = (height - 24) / levels.length;
  if (Math.min(across, down) < LEAST_TIER_ROOM) return inRings(nodes, levels, width, height);
  share(nodes, () => 1);
  const [span, step] = [Math.min(across, 220) * leaves, Math.min(down, 190)];
  for (const node of nodes) {
    node.x = width / 2 + (node.place - 0.5) * span;
    node.y = height / 2 + (node.depth - (levels.length - 1) / 2) * step;
  }
  return { tiered: true, room: Math.min(across, down * 1.25) };
}

/** Gives each node a `place` from 0 to 1: the middle of a slice that holds all its descendants. */
function share(nodes, needAt) {
  for (const node of nodes) node.need = 0;
  for (const node of nodes.toReversed()) {
    node.need = Math.max(node.need, needAt(node.depth));
    if (node.above) node.above.need += node.need;
  }
  for (const node of nodes) {
    if (!node.above) Object.assign(node, { place: 0.5, slice: 1 });
    const needed = node.below.reduce((sum, { need }) => sum + need, 0);
    let start = node.place - node.slice / 2;
    for (const child of node.below) {
      child.slice = (node.slice * child.need) / needed;
      child.place = start + child.slice / 2;
      start += child.slice;
    }
  }
}

function inRings(nodes, levels, width, height) {
  // A ring's area follows its number of nodes, so that no ring is more crowded than another.
  let within = 0;
  const edges = levels.map((size, depth) => {
    within += size;
    return 0.8 * Math.sqrt(within / nodes.length) + (0.2 * depth) / Math.max(1, levels.length - 1);
  });
  const small = nodes.length <= MOST_RELAXED;
  share(nodes, (depth) => (small ? 1 / edges[depth] : 1));
  const [across, down] = [width / 2 - MARGIN, height / 2 - MARGIN];
  const room = 0.92 * Math.sqrt((Math.PI * across * down) / nodes.length);
  const turns = levels.map(() => 0);
  for (const node of nodes.toSorted((one, other) => one.place - other.place)) {
    const { depth, place } = node;
    const [inner, outer] = [edges[depth - 1] ?? 0, depth ? edges[depth] : 0];
    // Neighbours that would touch on one circle take turns through the ring's thickness.
    const crowded = !small || (Math.PI * (across + down) * outer) / levels[depth] < 0.6 * room;
    const radius = outer - (crowded ? (outer - inner) * ((turns[depth]++ * GOLDEN) % 1) * 0.85 : 0);
    node.x = width / 2 + across * radius * Math.sin(2 * Math.PI * place);
    node.y = height / 2 - down * radius * Math.cos(2 * Math.PI * place);
  }
  if (small) relax(nodes, Math.min(room, 96), width, height);
  return { tiered: false, room: small ? Math.min(room, 96) : room };
}

/** Push apart any two nodes that are nearer than `room`. */
function relax(nodes, room, width, height) {
  const inside = (at, size) => Math.min(Math.max(at, MARGIN), size - MARGIN);
  for (let round = 0; round < 40; round++) {
    nodes.forEach((one, first) => {
      for (let second = first + 1; second < nodes.length; second++) {
        const other = nodes[second];
        const [dx, dy] = [other.x - one.x || 0.01, other.y - one.y];
        if (dx * dx + dy * dy >= room * room) continue;
        const push = (room / Math.hypot(dx, dy) - 1) * 0.3;
        [other.x, other.y] = [other.x + dx * push, other.y + dy * push];
        if (one.above) [one.x, one.y] = [one.x - dx * push, one.y - dy * push];
      }
      [one.x, one.y] = [inside(one.x, width), inside(one.y, height)];
    });
  }
}
