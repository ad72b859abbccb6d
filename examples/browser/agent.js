// Runs any model from `believer export` on onnxruntime-web, knowing only its metadata.
//
//   const session = (await Agent.load("sphinx.onnx")).session();
//   const { action } = await session.act(observation);
//   session.reset(); // The next observation begins an episode.
import { InferenceSession, Tensor } from "onnxruntime-web/wasm";
import { readMetadata } from "./metadata.js";

const NEWEST_FORMAT = 2;
const OUTPUTS = ["action", "next_memory", "belief_mean", "belief_spread"];

export class Agent {
  static async load(url) {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`cannot fetch ${url}: status ${response.status}`);
    const bytes = new Uint8Array(await response.arrayBuffer());
    const graph = await InferenceSession.create(bytes);
    const text = readMetadata(bytes, "believer");
    if (text === undefined) throw new Error("the model was not written by `believer export`");
    const spec = JSON.parse(text);
    if (spec.format_version > NEWEST_FORMAT) {
      throw new Error(`the model has format version ${spec.format_version}, which is too new`);
    }
    return new Agent(graph, spec);
  }

  constructor(graph, spec) {
    this.graph = graph;
    this.spec = spec;
  }

  /** One agent's memory. Actions are sampled, unless `mostLikely`. */
  session({ mostLikely = false } = {}) {
    return new Session(this, mostLikely);
  }
}

class Session {
  #graph;
  #spec;
  #mostLikely;
  #first = true;
  #memory;
  #action;

  constructor({ graph, spec }, mostLikely) {
    [this.#graph, this.#spec, this.#mostLikely] = [graph, spec, mostLikely];
    this.#memory = zeros(row("float32", spec.memory_size));
    this.#action = zeros(spec.action);
  }

  reset() {
    this.#first = true;
  }

  /**
   * Take a step. Await it before the next step or reset. One that throws changes nothing.
   *
   * `observation` is nested as the environment's is. Each array may be nested, flat or typed.
   * `mask` allows choices, `executed` replaces the last action, and `noise` replaces random noise.
   * `action` is a number or a flat array, or those nested as a Dict or Tuple action is. `belief` is `{mean, spread}`, if the model has one.
   */
  async act(observation, { mask, executed, noise = this.#drawNoise() } = {}) {
    const [graph, spec] = [this.#graph, this.#spec];
    const given = {
      previous_action: executed == null ? this.#action : packed(spec.action, executed),
      first: new Tensor("bool", [this.#first], [1]),
      memory: this.#memory,
      noise: tensor("noise", row("float32", spec.noise_size), noise),
    };
    for (const field of spec.observation) {
      const name = ["observation", ...field.path].join(".");
      given[name] = tensor(name, field, pick(field, observation));
    }
    if (spec.masked) given.mask = maskTensor(spec.action, mask);
    else if (mask != null) throw new Error("the model takes no mask");

    // A graph leaves out the inputs that it never reads.
    const feeds = Object.fromEntries(graph.inputNames.map((name) => [name, given[name]]));
    const wanted = OUTPUTS.filter((name) => graph.outputNames.includes(name));
    const { action, next_memory, ...others } = await graph.run(feeds, wanted);
    const { belief_mean: mean, belief_spread: spread } = others;
    const chosen = numbers(action.data);
    if (!chosen.every(Number.isFinite) || !next_memory.data.every(Number.isFinite)) {
      throw new Error("the observation made the model overflow");
    }
    [this.#first, this.#memory, this.#action] = [false, next_memory, action];
    return {
      action: unpacked(spec.action, chosen),
      belief: mean && { mean: numbers(mean.data), spread: numbers(spread.data) },
    };
  }

  #drawNoise() {
    const quiet = this.#mostLikely ? this.#spec.action_noise_size : 0;
    const normal = () => // Box and Muller's transform.
      Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
    return Array.from({ length: this.#spec.noise_size }, (_, at) => (at < quiet ? 0 : normal()));
  }
}

const size = (shape) => shape.reduce((total, side) => total * side, 1);
const zeros = ({ dtype, shape }) => new Tensor(dtype, Array(size(shape)).fill(0), [1, ...shape]);
const row = (dtype, length) => ({ kind: "box", dtype, shape: [length] });
const pick = ({ path }, nested) => path.reduce((part, key) => part?.[key], nested);
const partsOf = (action) => (action.parts?.length ? action.parts : [action]);
// There is one bound for all elements, or one for each.
const bounds = ({ low, high }, at) => [low[at % low.length], high[at % high.length]];

function numbers(value) {
  if (Array.isArray(value)) return value.flatMap(numbers);
  if (ArrayBuffer.isView(value)) return Array.from(value, Number);
  return [["number", "boolean", "bigint"].includes(typeof value) ? Number(value) : NaN];
}

// The least and the greatest number of a type that holds whole numbers.
function range(dtype) {
  const count = dtype === "bool" ? 2 : 2 ** Number(dtype.match(/\d+/)[0]);
  return dtype.startsWith("int") ? [-count / 2, count / 2 - 1] : [0, count - 1];
}

// A batch of one. Typed arrays would silently wrap or round what does not fit.
function tensor(name, field, value) {
  if (value == null) throw new Error(`${name} is missing`);
  const [values, count] = [numbers(value), size(field.shape)];
  if (values.length !== count) {
    throw new Error(`${name} has ${values.length} values, expected ${count}`);
  }
  let fits = Number.isFinite;
  if (!field.dtype.startsWith("float")) {
    const ofType = range(field.dtype);
    fits = (number, at) => {
      const [low, high] = field.kind === "box" ? ofType : bounds(field, at);
      return Number.isInteger(number) && number >= low && number <= high;
    };
  }
  const wrong = values.findIndex((number, at) => !fits(number, at));
  if (wrong >= 0) throw new Error(`${name} cannot hold ${values[wrong]}`);
  return new Tensor(field.dtype, values, [1, ...field.shape]);
}

// The graph holds the parts of a Dict or Tuple action end to end.
function packed(action, executed) {
  const checked = (part) => tensor(["executed", ...part.path].join("."), part, pick(part, executed));
  const parts = partsOf(action).map(checked);
  return action.parts?.length ? tensor("executed", action, parts.map(({ data }) => data)) : parts[0];
}

function unpacked(action, values) {
  const [root, left] = [{}, [...values]];
  for (const { path, shape } of partsOf(action)) {
    let [parent, key] = [root, "action"];
    for (const next of path) {
      if (!Object.hasOwn(parent, key)) parent[key] = typeof next === "number" ? [] : Object.create(null);
      [parent, key] = [parent[key], next];
    }
    parent[key] = shape.length ? left.splice(0, size(shape)) : left.shift();
  }
  return root.action;
}

// A mask has an entry for each choice of each discrete element of the action.
function maskTensor(action, mask) {
  const ends = [0];
  for (const part of partsOf(action).filter(({ kind }) => kind !== "box")) {
    for (let at = 0; at < size(part.shape); at++) {
      const [low, high] = bounds(part, at);
      ends.push(ends.at(-1) + high - low + 1);
    }
  }
  const allowed = tensor("mask", row("bool", ends.at(-1)), mask);
  if (!ends.slice(1).every((end, at) => allowed.data.subarray(ends[at], end).includes(1))) {
    throw new Error("mask allows no action");
  }
  return allowed;
}
