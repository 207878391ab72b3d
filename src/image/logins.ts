import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { GarboardError } from "../errors.ts";
import { ifExists } from "../os/files.ts";
import { tryJson } from "../os/json.ts";
import { attempt, lastLines } from "../os/process.ts";
import { DOCKER_HUB } from "../spec/reference.ts";

export interface Login {
  username?: string | undefined;
  password?: string | undefined;
  /** An OAuth refresh token. */
  identitytoken?: string | undefined;
  /** A bearer token that the registry takes as it is. */
  registrytoken?: string | undefined;
}

const text = z.string().optional();
const configSchema = z.object({
  auths: z
    .record(
      z.string(),
      z.object({ auth: text, username: text, password: text, identitytoken: text, registrytoken: text }),
    )
    .nullish(),
  credsStore: text,
  credHelpers: z.record(z.string(), z.string()).nullish(),
});
const answerSchema = z.object({ Username: z.string(), Secret: z.string() });

export function dockerFolder(): string {
  return process.env.DOCKER_CONFIG || join(homedir(), ".docker");
}

/** Docker's keys may be URLs, and Docker Hub has several names. */
function hostOf(key: string): string {
  const host = key.replace(/^https?:\/\/|\/.*/g, "").toLowerCase();
  return /^(index|registry-1)\.docker\.io$/.test(host) ? DOCKER_HUB : host;
}

function parse<T>(schema: z.ZodType<T>, json: string, what: string, hint: string): T {
  const value = tryJson(schema, json);
  if (value !== undefined) return value;
  throw new GarboardError("login-failed", `${what} is not the JSON that Docker writes`, { hint });
}

/** What `docker login` has stored for a registry. */
export async function dockerLogin(host: string, signal: AbortSignal): Promise<Login | undefined> {
  const path = join(dockerFolder(), "config.json");
  const json = new TextDecoder().decode(await ifExists(readFile(path))).trim();
  const config = parse(configSchema, json || "{}", path, "correct it, or remove it and log in again.");
  const forHost = <T>(entries: Record<string, T> | null | undefined): T | undefined =>
    entries?.[host] ?? Object.entries(entries ?? {}).find(([key]) => hostOf(key) === hostOf(host))?.[1];
  const helper = forHost(config.credHelpers) ?? config.credsStore;
  const helped = helper ? await askHelper(helper, host, path, signal) : undefined;
  if (helped) return helped;
  const { auth, ...stored } = forHost(config.auths) ?? {};
  const [, username, password] = /^([^:]*):(.*?)[\r\n]*$/s.exec(Buffer.from(auth ?? "", "base64").toString()) ?? [];
  if (auth && username === undefined) {
    throw new GarboardError("login-failed", `the login for ${host} in ${path} cannot be read`, {
      hint: "log in again.",
    });
  }
  const login = username ? { ...stored, username, password } : stored;
  return Object.values(login).some(Boolean) ? login : undefined;
}

async function askHelper(name: string, host: string, path: string, signal: AbortSignal): Promise<Login | undefined> {
  const program = `docker-credential-${name}`;
  const hint = `${path} names it for ${host}. Check that \`${program} get\` works.`;
  if (!/^[\w.-]+$/.test(name)) throw new GarboardError("login-failed", `${program} is not a program's name`, { hint });
  const input = hostOf(host) === DOCKER_HUB ? "https://index.docker.io/v1/" : host;
  const { status, stdout, stderr } = await attempt([program, "get"], { input, signal });
  if (status !== 0) {
    if (stdout.includes("credentials not found")) return undefined;
    throw new GarboardError("login-failed", `${program} failed with status ${status}`, {
      hint,
      log: lastLines(stderr),
    });
  }
  const answer = parse(answerSchema, stdout, `the answer of ${program}`, hint);
  if (answer.Username === "<token>") return { identitytoken: answer.Secret };
  return answer.Secret ? { username: answer.Username, password: answer.Secret } : undefined;
}
