// A client for `believer serve`, built from the .proto alone. It reads one observation per line
// of JSON from stdin and prints one action per line. An empty line ends the episode.
//
//   echo '[0.1, 0.2, 0.3, 0.4]' | node client.js 127.0.0.1:50051 [SEED]
//
// For a model with several observation fields, a line is an object keyed by field name.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const PROTO = fileURLToPath(new URL("../../protos/believer/v1/agent.proto", import.meta.url));
const definition = protoLoader.loadSync(PROTO, { longs: String, defaults: true });
const { Agent } = grpc.loadPackageDefinition(definition).believer.v1;

const UNANSWERED = [grpc.status.UNAVAILABLE, grpc.status.DEADLINE_EXCEEDED];
const TRIES = 5;

// A step counts once however often it is sent, so an unanswered one is simply sent again.
async function call(agent, method, request) {
  for (let tries = 1; ; tries++) {
    try {
      return await promisify(agent[method]).call(agent, request, { deadline: Date.now() + 5000 });
    } catch (error) {
      if (tries === TRIES || !UNANSWERED.includes(error.code)) throw error;
      await sleep(100 * 2 ** tries);
    }
  }
}

function tensors(model, observation) {
  return model.observation.map(({ name }) => {
    const value = name === "observation" ? observation : observation[name];
    if (value === undefined) throw new Error(`the observation has no "${name}"`);
    return { values: [value].flat(Infinity) };
  });
}

// A Dict or Tuple action arrives as one row, and is printed as an object keyed by each part's path.
function show(model, values) {
  const { shape, parts = [] } = JSON.parse(model.specJson).action;
  const take = (sides) => (sides.length ? values.splice(0, sides.reduce((a, b) => a * b)) : values.shift());
  if (!parts.length) return take(shape);
  return Object.fromEntries(parts.map((part) => [part.path.join("."), take(part.shape)]));
}

async function play(agent, seed) {
  const { sessionId, model } = await call(agent, "OpenSession", { seed });
  try {
    let step = 0;
    let first = true;
    for await (const line of createInterface({ input: process.stdin })) {
      if (line.trim() === "") {
        first = true;
        continue;
      }
      const observation = tensors(model, JSON.parse(line));
      const request = { sessionId, step: ++step, first: [first], observation };
      const { values } = (await call(agent, "Step", request)).action;
      console.log(JSON.stringify(show(model, values)));
      first = false;
    }
  } finally {
    await call(agent, "CloseSession", { sessionId });
  }
}

const [address = "127.0.0.1:50051", seed] = process.argv.slice(2);
// gRPC would send even a connection to this machine through $https_proxy.
const local = /^(localhost|127\.[\d.]+|\[::1\]):\d+$/.test(address);
const agent = new Agent(address, grpc.credentials.createInsecure(), {
  "grpc.enable_http_proxy": local ? 0 : 1,
});
try {
  await play(agent, seed);
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
} finally {
  agent.close();
}
