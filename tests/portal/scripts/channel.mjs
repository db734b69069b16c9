// The channel, against a carrier that records it and meddles with it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { events, json, press, screenshot, sh, shows, type, until, withPortal } from "./harness.mjs";

/** Runs in the page. From then on `carrier.up` and `.down` choose what passes in place of a frame, given all so far. */
function meddle() {
  const faithful = {
    up: (frames) => frames.slice(-1),
    down: (frames) => frames.slice(-1),
    address: (url) => url,
  };
  const altered = (frame) => frame.map((byte, index) => (index === 1 ? byte ^ 1 : byte));
  /** Each strikes at frame number `at`. */
  const tricks = {
    none: () => faithful.up,
    replay: (at) => (frames) => (frames.length === at + 1 ? [frames[at], frames[at]] : frames.slice(-1)),
    drop: (at) => (frames) => (frames.length === at + 1 ? [] : frames.slice(-1)),
    reorder: (at) => (frames) =>
      ({ [at + 1]: [], [at + 2]: [frames[at + 1], frames[at]] })[frames.length] ?? frames.slice(-1),
    alter: (at) => (frames) => (frames.length === at + 1 ? [altered(frames[at])] : frames.slice(-1)),
    bytes: (at) => (frames) =>
      frames.length === at + 1
        ? [new TextEncoder().encode("\x02injected by the carrier\n")]
        : frames.slice(-1),
    text: (at) => (frames) => (frames.length === at + 1 ? ['{"type":"answer","id":0}'] : frames.slice(-1)),
  };
  Object.assign(globalThis, { tricks, carrier: {} });
  globalThis.WebSocket = class extends WebSocket {
    #way = { ...faithful, ...carrier };
    #up = [];
    #down = [];
    constructor(url, protocols) {
      super((carrier.address ?? faithful.address)(url), protocols);
      globalThis.sent = this.#up;
    }
    send(frame) {
      this.#up.push(frame);
      for (const passed of this.#way.up(this.#up)) super.send(passed);
    }
    set onmessage(take) {
      this.addEventListener("message", ({ data }) => {
        this.#down.push(new Uint8Array(data));
        for (const passed of this.#way.down(this.#down)) take({ data: passed.buffer ?? passed });
      });
    }
  };
}

await withPortal(async (browser) => {
  const page = await browser();
  const carried = [];
  page.on("websocket", (socket) => {
    for (const way of ["framesent", "framereceived"]) socket.on(way, ({ payload }) => carried.push(payload));
  });
  await page.reload();
  await press(page, "New session");
  await page.getByLabel("Command").fill("env started-marker=1 sh");
  await press(page, "Start");
  await page.getByText("In control").waitFor();
  await type(page, "echo typed-marker | tr a-z A-Z");
  await shows(page, "TYPED-MARKER");
  await page.setViewportSize({ width: 1300, height: 700 });
  await press(page, "Stop");
  await press(page, "Stop");
  await page.locator(".last-text", { hasText: "TYPED-MARKER" }).waitFor();
  assert(carried.length > 15 && carried.every((frame) => Buffer.isBuffer(frame)));
  assert.doesNotMatch(Buffer.concat(carried).toString("latin1"), /marker|resize|terminal_|"type"|project/i);

  // This page has the portal's origin, but makes no channel of its own.
  const raw = await page.context().newPage();
  await raw.route("**/portal.js", (route) => route.fulfill({ contentType: "text/javascript", body: "" }));
  await raw.goto("https://localhost:8443/");
  await raw.evaluate(meddle);
  const [session, other] = [0, 1].map(() => sh("airlock run -d -- sh -c 'cat >>typed'"));
  let sentinels = 0;
  /** What has reached the program since the last look. */
  const typed = async () => {
    sh(`airlock session send ${session} --enter end`);
    const parts = () => readFileSync("typed", "utf8").split("end\n");
    await until("the program has read all", () => parts().length === sentinels + 2);
    return parts()[sentinels++];
  };

  // Frames 0 and 1 are the handshake's, and 2 attaches.
  const upward = {
    none: ["a\nb\n"],
    replay: ["a\n"],
    drop: [""],
    reorder: [""],
    alter: [""],
    bytes: [""],
    text: ["", "plaintext"],
  };
  for (const [trick, [arrives, reason = "forged-frame"]] of Object.entries(upward)) {
    const why = await raw.evaluate(
      async ([session, trick]) => {
        carrier = { up: tricks[trick](3) };
        let echoed = "";
        const bytes = (bytes) => {
          echoed += new TextDecoder().decode(bytes);
          if (echoed.endsWith("b\r\n")) terminal.close();
        };
        const news = () => ["a\n", "b\n"].map((line) => terminal.sendBytes(new TextEncoder().encode(line)));
        const terminal = await kit.open({ purpose: "terminal", session }, { bytes, news });
        terminal.send({ type: "attach", seating: "TakeOver", size: { cols: 80, rows: 24 } });
        return (await terminal.ended).message;
      },
      [session, trick],
    );
    assert(trick === "none" || why.endsWith(reason), `${trick}: ${why}`);
    assert.equal(await typed(), arrives, trick);
    if (trick !== "none") continue;
    // The whole of that conversation, once more.
    const again = await raw.evaluate(async (session) => {
      const [recorded, socket] = [sent, new kit.Socket({ purpose: "terminal", session })];
      for (const frame of recorded) await socket.send(frame);
      await socket.receive();
      return socket.receive().catch((error) => error.message);
    }, session);
    assert.match(again, /handshake$/);
    assert.equal(await typed(), "");
  }
  assert.equal(events("channel.refuse").filter(({ reason }) => reason === "forged-frame").length, 5);

  for (const [trick, answers] of Object.entries({
    none: 2,
    replay: 1,
    drop: 0,
    reorder: 0,
    alter: 0,
    bytes: 0,
    text: 0,
  })) {
    const results = await raw.evaluate(async (trick) => {
      carrier = { down: tricks[trick](1) };
      const channel = await kit.open({ purpose: "passkey" });
      return (await Promise.allSettled([channel.call("status"), channel.call("status")])).map(
        ({ status }) => status,
      );
    }, trick);
    assert.equal(results.filter((status) => status === "fulfilled").length, answers, trick);
  }

  // The carrier leads a channel to another session or purpose, or calls the machine by another id.
  const misled = ([from, to, id]) =>
    raw.evaluate(
      async ([session, from, to, id]) => {
        carrier = { address: (url) => url.replace(from, to) };
        const machine = { ...(await kit.findMachine()), ...(id && { id }) };
        return kit.Channel.open(machine, { purpose: "terminal", session }).then(
          () => "open",
          (error) => error.message,
        );
      },
      [session, from, to, id],
    );
  assert.equal(await misled(["", ""]), "open");
  for (const lie of [
    [session, other],
    [`terminal&session=${session}`, "control"],
    ["", "", "another"],
  ]) {
    assert.match(await misled(lie), /not what the machine sent/);
  }

  for (const purpose of [{ purpose: "passkey" }, { purpose: "terminal", session }, { purpose: "control" }]) {
    const result = await raw.evaluate(
      async ([purpose, session]) => {
        carrier = {};
        return (await kit.open(purpose)).call("terminal_stop", { session }).then(
          ({ state }) => state,
          (error) => error.message,
        );
      },
      [purpose, session],
    );
    assert.match(result, purpose.purpose === "control" ? /^ended$/ : /unfit-message$/);
  }

  await press(page, "Security");
  const first = sh("airlock pair");
  assert.equal(await page.locator(".fingerprint").innerText(), first);
  sh('rm "$AIRLOCK_DIR/machine-key.json"; airlock daemon restart --force');
  await page.getByText("The machine's key has changed").waitFor();
  await screenshot(page, "changed-key");
  assert.match(
    await raw.evaluate(() => kit.call("terminal_list").catch((error) => error.message)),
    /not the one/,
  );
  await page.getByLabel("Fingerprint").fill(json("pair").fingerprint);
  await press(page, "Pin this key");
  await page.getByText("No sessions yet").waitFor();
  assert.notEqual(json("pair").fingerprint, first);
});
