// Draws the game and the agent's belief, each into an SVG element.
import { BOXES, CELLS, SILENCE, SIZE, SPHINX, cell } from "./sphinx.js";

export const LETTERS = "ABC";
const COLOURS = ["#d9822b", "#2f9e6e", "#9061c2"];
const [INK, BLUE] = ["#1c2024", "#2b6cb0"];

export function drawGame(svg, game) {
  const parts = [];
  const label = ([x, y], text, fill, size) =>
    `<text x="${x + 0.5}" y="${y + 0.5}" fill="${fill}" font-size="${size}">${text}</text>`;
  const tile = ([x, y], fill) =>
    `<rect x="${x + 0.02}" y="${y + 0.02}" width=".96" height=".96" rx=".06" fill="${fill}"/>`;
  for (let x = 0; x < SIZE; x++) {
    for (let y = 0; y < SIZE; y++) {
      parts.push(tile([x, y], cell(x, y) === CELLS.wall ? "#c4c9d0" : "#f1f3f5"));
    }
  }
  BOXES.forEach((box, at) => {
    const text = LETTERS[at] + (at === game.prize ? "★" : "");
    parts.push(tile(box, COLOURS[at]), label(box, text, "white", 0.42));
  });
  const speaks = game.hint !== SILENCE;
  parts.push(
    tile(SPHINX, speaks ? COLOURS[game.hint] : INK),
    label(SPHINX, speaks ? `“${LETTERS[game.hint]}”` : "sphinx", "white", speaks ? 0.42 : 0.24),
    `<path d="M.35 0L-.28 .28V-.28Z" fill="${BLUE}" stroke="white" stroke-width=".04"
      transform="translate(${game.x + 0.5} ${game.y + 0.5}) rotate(${90 * game.heading})"/>`,
  );
  svg.innerHTML = parts.join("");
}

/** A row for each number of the state's code: its mean, and one standard deviation either side. */
export function drawBelief(svg, { mean, spread }, reach) {
  const [place, height] = [(value) => 200 + (190 * value) / reach, 200 / mean.length];
  const rows = mean.map((centre, at) => {
    const [y, radius] = [(at + 0.5) * height, Math.min(5, height / 4)];
    return `<path d="M10 ${y}H390" stroke="#dde"/>
      <path d="M${place(centre - spread[at])} ${y}H${place(centre + spread[at])}"
        stroke="${BLUE}" stroke-width="${3 * radius}" opacity=".35"/>
      <circle cx="${place(centre)}" cy="${y}" r="${radius}" fill="${BLUE}"/>`;
  });
  svg.innerHTML = rows.join("");
}

/** A bar for each step of the episode so far, in the hint's colour where the sphinx spoke. */
export function drawDoubt(svg, history) {
  const width = 400 / Math.max(24, history.length);
  const scale = 90 / Math.max(...history.map(({ doubt }) => doubt));
  const bars = history.map(
    ({ doubt, hint }, at) => `<rect x="${at * width}" y="${90 - doubt * scale}"
      width="${0.85 * width}" height="${doubt * scale}" fill="${COLOURS[hint] ?? BLUE}"/>`,
  );
  svg.innerHTML = bars.join("");
}
