// The game: pay the sphinx for a hint, remember it, and open the right box. See docs/tasks.md.

export const SIZE = 8;
export const SPHINX = [1, 1];
export const BOXES = [[6, 1], [6, 6], [1, 6]];
export const SILENCE = 3;
export const CELLS = { empty: 1, wall: 2, box: 11, sphinx: 12 };
const HEADINGS = [[1, 0], [0, 1], [-1, 0], [0, -1]]; // East, south, west, north.
const [LEFT, FORWARD] = [0, 2];
const [COST, TIME_LIMIT] = [0.2, 100];

const boxAt = (x, y) => BOXES.findIndex((box) => box[0] === x && box[1] === y);
const asks = (x, y) => Math.abs(x - SPHINX[0]) + Math.abs(y - SPHINX[1]) === 1;
const below = (count) => Math.floor(Math.random() * count);

export function cell(x, y) {
  if (Math.min(x, y) === 0 || Math.max(x, y) === SIZE - 1) return CELLS.wall;
  if (x === SPHINX[0] && y === SPHINX[1]) return CELLS.sphinx;
  return boxAt(x, y) < 0 ? CELLS.empty : CELLS.box;
}

/** One episode. */
export class Sphinx {
  hint = SILENCE;
  steps = 0;
  total = 0;
  ended = false;

  static random() {
    const [x, y] = [below(SIZE), below(SIZE)];
    if (cell(x, y) !== CELLS.empty || asks(x, y)) return Sphinx.random();
    return new Sphinx({ x, y, heading: below(HEADINGS.length), prize: below(BOXES.length) });
  }

  constructor({ x, y, heading, prize }) {
    Object.assign(this, { x, y, heading, prize });
  }

  /** Indexed [x][y], each cell is its kind, the sphinx's hint, and the agent's heading plus 1. */
  observe() {
    const line = (make) => Array.from({ length: SIZE }, (_, at) => make(at));
    const grid = line((x) => line((y) => [cell(x, y), 0, 0]));
    grid[SPHINX[0]][SPHINX[1]][1] = this.hint;
    grid[this.x][this.y][2] = this.heading + 1;
    return grid;
  }

  step(action) {
    this.hint = SILENCE;
    if (action === FORWARD) this.#walk();
    else this.heading = (this.heading + (action === LEFT ? 3 : 1)) % HEADINGS.length;
    const opened = boxAt(this.x, this.y);
    if (opened === this.prize) this.total += 1;
    this.steps += 1;
    this.ended = opened >= 0 || this.steps === TIME_LIMIT;
  }

  #walk() {
    const [x, y] = [this.x + HEADINGS[this.heading][0], this.y + HEADINGS[this.heading][1]];
    if ([CELLS.empty, CELLS.box].includes(cell(x, y))) Object.assign(this, { x, y });
    if (asks(this.x, this.y)) {
      this.hint = this.prize;
      this.total -= COST;
    }
  }
}
