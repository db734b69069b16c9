// xterm.js repeats some actions as often as a program asks, up to two billion times, and the page would freeze.

import type { Terminal } from "@xterm/xterm";

/** Its public parser hands out a copy of a sequence's numbers, so this is the one behind it. */
interface Core {
  registerCsiHandler(id: { final: string }, handle: (numbers: { params: Int32Array }) => boolean): unknown;
}

const MOST_REPEATS = 1000;

export function boundCounts(terminal: Terminal): void {
  const bound = (finals: string, most: () => number): void => {
    for (const final of finals) {
      (terminal as unknown as { _core: Core })._core.registerCsiHandler({ final }, ({ params }) => {
        params[0] = Math.min(params[0] ?? 0, most());
        return false;
      });
    }
  };
  bound("LMST", () => terminal.rows);
  bound("IZ", () => terminal.cols);
  bound("b", () => MOST_REPEATS);
}
