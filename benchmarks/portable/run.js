// node run.js MODEL.onnx INPUTS.json: prints the outputs as JSON. Needs onnxruntime-node.
const fs = require("node:fs");
const ort = require("onnxruntime-node");

async function main(model, inputs) {
  const session = await ort.InferenceSession.create(model, { intraOpNumThreads: 1 });
  const feeds = {};
  for (const [name, { type, cells }] of Object.entries(JSON.parse(fs.readFileSync(inputs)))) {
    const data = type === "string" ? cells : Float64Array.from(cells, (cell) => cell ?? NaN);
    feeds[name] = new ort.Tensor(type, data, [cells.length, 1]);
  }
  const outputs = Object.entries(await session.run(feeds));
  const plain = (cell) => (typeof cell === "bigint" ? Number(cell) : cell);
  const listed = outputs.map(([name, { data }]) => [name, Array.from(data, plain)]);
  console.log(JSON.stringify(Object.fromEntries(listed)));
}

main(...process.argv.slice(2));
