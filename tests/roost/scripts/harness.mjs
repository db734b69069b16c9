// The harness of the roost's tests. Each script runs as root in a private network namespace, on a bridge at 10.8.0.1.
// The script itself serves the identity providers, and the proxy that terminates TLS for the roost.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer as httpServer } from "node:http";
import { connect } from "node:net";

import { createServer as tlsServer } from "node:tls";
import { promisify } from "node:util";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import {
  DESKTOP,
  launchBrowser,
  lineReader,
  press,
  sh,
  TIMEOUT,
  waitUntil,
} from "../../portal/scripts/harness.mjs";
import { github, openId } from "./providers.mjs";

export const [ROOST, ROOT, CANARY] = ["https://roost.test", process.cwd(), "canary-7f3a91"];
export const [ANN, BOB, CAT] = ["ann", "bob", "cat"].map((name) => `${name}@example.test`);
const CONFIG = `url: ${ROOST}
listen: 0.0.0.0:8080
heartbeat: 2s
oidc: {issuer: "https://id.test", client_id: roost, client_secret: client-secret}
github: {url: "https://github.test", client_id: roost, client_secret: client-secret}
`;

const [machines, pages, pageErrors, cleanups] = [[], [], [], []];

/** A simulated machine: a home folder, and a network namespace that is connected to the bridge. */
export class Machine {
  constructor(name, uid = 1) {
    const [home, net] = [`${ROOT}/${name}`, `${ROOT}/${name}.net`];
    Object.assign(this, {
      name,
      home,
      state: `${home}/.airlock`,
      ip: `10.8.0.${machines.push(this) + 1}`,
      stderr: "",
    });
    this.env = { HOME: home, PATH: process.env.PATH, LANG: "C.UTF-8" };
    this.asRoot = (script) => sh(`nsenter --net=${net} sh -ec '${script}'`);
    this.enter = [`--net=${net}`, `--setuid=${uid}`, `--setgid=${uid}`];
    sh(`mkdir -p ${home}/project ${home}/.ssh ${this.state}; echo ${CANARY} | tee ${home}/.ssh/id_ed25519 ${home}/notes
      chown -R ${uid}:${uid} ${home}; touch ${net}; unshare --net=${net} ip link set lo up
      ip link add ${name} type veth peer eth0 netns ${net}; ip link set ${name} master switch up`);
    // Chromium drops its requests when an interface changes, for example when it gets a link-local address.
    this.asRoot(`ip link set eth0 addrgenmode none; ip address add ${this.ip}/24 dev eth0; ip link set eth0 up
      until ip link show eth0 | grep -q "state UP"; do sleep 0.02; done`);
  }

  async sh(script, env = {}) {
    const options = { env: { ...this.env, ...env }, cwd: `${this.home}/project`, timeout: TIMEOUT };
    return (
      await promisify(execFile)("nsenter", [...this.enter, "sh", "-ec", script], options)
    ).stdout.trim();
  }

  json = async (command) => JSON.parse(await this.sh(`airlock ${command} --json`));
  failsWith = (script, cause, env) => assert.rejects(this.sh(script, env), { stderr: cause });
  write = (path, text) => this.sh(`printf %s "$TEXT" >${path}`, { TEXT: text });
  read = (name) => readFileSync(`${this.state}/${name}`, "utf8");
  uplink = async () => (await this.json("wing status")).uplink;
  // A roost's built-in wing has no uplink at the moment when the roost starts to serve.
  waitUntilOnline = () => waitUntil(`${this.name} is online`, async () => (await this.uplink())?.connected);

  /** Starts a command in the background. Its standard error is appended to the machine's `stderr`. */
  start(script, env = {}) {
    const options = { env: { ...this.env, ...env }, cwd: `${this.home}/project` };
    const child = spawn("nsenter", [...this.enter, "sh", "-ec", `exec ${script}`], options);
    child.stderr.on("data", (text) => {
      this.stderr += text;
    });
    const line = lineReader(script, child.stdout);
    const exited = once(child, "exit");
    const stop = (signal) => {
      child.kill(signal);
      return exited;
    };
    cleanups.push(stop);
    return { line, stop, send: (text) => child.stdin.write(`${text}\n`) };
  }

  async configure(yaml) {
    await this.write("~/.airlock/wing.yaml", yaml);
    await this.sh("airlock wing reload");
  }

  async browser(options = DESKTOP) {
    await this.sh(`db=~/.pki/nssdb; mkdir -p $db; [ -e $db/cert9.db ] || certutil -N -d sql:$db --empty-password
      certutil -A -d sql:$db -n test -t C,, -i ${ROOT}/ca.pem; mkdir ~/profile-${pages.length}`);
    const executablePath = `${this.home}/chromium`;
    writeFileSync(executablePath, `#!/bin/sh\nexec nsenter ${this.enter.join(" ")} chromium "$@"`, {
      mode: 0o755,
    });
    pages.push(
      await launchBrowser(
        `${this.home}/profile-${pages.length}`,
        { executablePath, env: this.env, ...options },
        pageErrors,
      ),
    );
    return pages.at(-1);
  }

  /** Logs this machine in as the user who is signed in to `page`. */
  async logIn(page, url = ROOST) {
    const login = this.start(`airlock login ${url} --ca ${ROOT}/ca.pem`);
    const code = (await login.line()).split(" ").at(-1);
    await page.goto(`${new URL(page.url()).origin}/device`);
    await page.getByLabel("Code").fill(code.toLowerCase());
    await press(page, "Log it in");
    return login.line();
  }

  async enrol(page, flags = "") {
    await this.logIn(page);
    await this.sh(`airlock wing enroll --name ${this.name} ${flags}`);
    await this.waitUntilOnline();
  }

  mcp(command = "connect") {
    const args = [...this.enter, "airlock", "mcp", command];
    return connectMcp(new StdioClientTransport({ command: "nsenter", args, env: this.env, cwd: this.home }));
  }
}

/** Connects the official MCP client. `call` throws if the tool returns an error. */
export async function connectMcp(transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  cleanups.push(() => client.close());
  const call = async (name, args = {}) => {
    const { isError, content, structuredContent } = await client.callTool({ name, arguments: args });
    if (isError) throw new Error(content[0].text);
    return structuredContent;
  };
  /** Runs a script in a new session, waits for it to end, and returns its output. */
  const run = async (wing, script, more = {}) => {
    const { id: session } = await call("terminal_start", { wing, command: ["sh", "-c", script], ...more });
    await call("terminal_wait", { wing, session });
    return (await call("terminal_read", { wing, session })).text.trim();
  };
  return { client, call, run, callFailsWith: (name, args, cause) => assert.rejects(call(name, args), cause) };
}

/** A roost behind TLS, with both providers. `traffic` records every byte that the roost receives and sends. */
export class Roost extends Machine {
  traffic = [];

  constructor() {
    super("roost");
    const providers = { "id.test": httpServer(openId()), "github.test": httpServer(github()) };
    const serve = (client) => {
      if (providers[client.servername]) return providers[client.servername].emit("connection", client);
      const roost = connect({ port: 8080, host: this.ip, noDelay: true });
      for (const [from, to] of [
        [client, roost],
        [roost, client],
      ]) {
        from
          .on("data", (bytes) => this.traffic.push(bytes))
          .on("error", () => to.destroy())
          .pipe(to);
      }
    };
    const [key, cert] = ["key", "pem"].map((kind) => readFileSync(`server.${kind}`));
    tlsServer({ key, cert, noDelay: true }, serve).listen(443, "10.8.0.1");
    this.env.SSL_CERT_FILE = `${ROOT}/ca.pem`;
  }

  /** Starts the roost, after killing it if it is running. */
  async restart(flags = "", allowed = "Ann@Example.test, bob@example.test,cat@example.test") {
    await this.process?.stop("SIGKILL");
    await this.write("~/.airlock/roost.yaml", CONFIG);
    this.process = this.start(`airlock roost start ${flags}`, { WT_ROOST_ALLOWED_EMAILS: allowed });
    assert.equal(await this.process.line(), `serving ${ROOST} on 0.0.0.0:8080`);
    return this;
  }

  /** Changes the roost's database directly, to simulate a compromised roost. */
  sql = (script) =>
    this.sh(
      `python3 -c 'import os, sqlite3; sqlite3.connect("${this.state}/roost.db").executescript(os.environ["SQL"])'`,
      { SQL: script },
    );

  /** Whether the roost's traffic, log or files contain `text`. */
  hasSeen(text) {
    const files = sh(`find ${this.home} -type f`)
      .split("\n")
      .map((file) => readFileSync(file));
    return [Buffer.concat(this.traffic), this.stderr, ...files].some((bytes) => bytes.includes(text));
  }

  async metric(name) {
    const metrics = await (await fetch(`${ROOST}/metrics`)).text();
    return Number(metrics.match(new RegExp(`^airlock_roost_${name} (.*)`, "m"))[1]);
  }
}

export async function attemptSignIn(page, name, choice = "Sign in") {
  await page.context().clearCookies();
  await page.goto(ROOST);
  await press(page, choice);
  await page.getByLabel("Name").fill(name);
  await press(page, "Continue");
}

export async function signIn(page, name, choice) {
  await attemptSignIn(page, name, choice);
  await page.getByRole("heading", { name: "Wings" }).waitFor();
  return page;
}

/** The records of one of a wing's logs. */
export function readLog(machine, log) {
  return machine
    .read(log)
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

export async function withNetwork(test) {
  sh("ip link add switch type bridge; ip address add 10.8.0.1/24 dev switch; ip link set switch up");
  let status = 1;
  try {
    await test();
    assert.deepEqual(pageErrors, []);
    status = 0;
  } catch (error) {
    console.error(error, pageErrors);
    for (const page of pages) console.error(page.url(), await page.innerText("body"));
    for (const machine of machines)
      console.error(machine.name, machine.stderr, await machine.sh("cat ~/.airlock/daemon.log || :"));
  } finally {
    await Promise.all([
      ...pages.map((page) => page.context().close()),
      ...cleanups.map((cleanup) => cleanup()),
    ]);
    await Promise.all(machines.map((machine) => machine.sh("airlock daemon stop --force")));
    if (status === 0) console.log("passed");
    process.exit(status);
  }
}
