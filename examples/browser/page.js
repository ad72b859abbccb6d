// Lets the shipped Sphinx agent play, one episode after another.
import { Agent } from "./agent.js";
import { LETTERS, drawBelief, drawDoubt, drawGame } from "./pictures.js";
import { SILENCE, Sphinx } from "./sphinx.js";

const MODEL = "../../models/sphinx.onnx";
const element = (id) => document.getElementById(id);
const say = (text) => (element("status").textContent = text);

// Wait for the time between steps, or while paused for a click on Step.
async function pace(steps) {
  let clicked = false;
  element("step").onclick = () => (clicked = true);
  const due = performance.now() + (1000 * steps) / element("speed").valueAsNumber;
  while (element("paused").checked ? !clicked : performance.now() < due) {
    element("step").disabled = !element("paused").checked;
    await new Promise(requestAnimationFrame);
  }
}

async function play() {
  const session = (await Agent.load(MODEL)).session();
  let [total, reach] = [0, 0];
  for (let episode = 1; ; episode++) {
    const [game, history] = [Sphinx.random(), []];
    session.reset();
    while (!game.ended) {
      const { action, belief } = await session.act(game.observe());
      history.push({ doubt: Math.hypot(...belief.spread), hint: game.hint });
      reach = Math.max(reach, ...belief.mean.map((mean, at) => Math.abs(mean) + belief.spread[at]));
      drawGame(element("game"), game);
      drawBelief(element("belief"), belief, reach);
      drawDoubt(element("doubt"), history);
      const told = history.find(({ hint }) => hint !== SILENCE);
      say(`Step ${history.length}: ${told ? `it was told ${LETTERS[told.hint]}` : "no hint yet"}.`);
      await pace(1);
      game.step(action);
    }
    total += game.total;
    drawGame(element("game"), game);
    say(`The episode earned ${game.total.toFixed(1)}.`);
    const average = (total / episode).toFixed(2);
    element("score").textContent = `Episodes: ${episode}. Mean return: ${average}.`;
    await pace(3);
  }
}

play().catch((error) => say(`Error: ${error.message}`));
