import { readFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { GarboardError, messageOf, type Problem } from "../errors.ts";
import { dig } from "../os/data.ts";
import { exec } from "../os/process.ts";
import { invalid } from "../spec/document.ts";
import { type Path, parseBoolean, parseDocuments, readSource, type SourceDocument } from "../spec/yaml.ts";
import type { Credentials } from "./client.ts";

/** A way into a cluster, from someone's kubeconfig. */
export interface KubeLogin {
  /** As `host:port`. */
  server: string;
  credentials: Credentials & { serverName: string };
}

/** One entry of a kubeconfig's `clusters`, `users` or `contexts`. */
class Entry {
  private readonly document: SourceDocument;
  private readonly path: Path;

  constructor(document: SourceDocument, section: string, name: unknown, namedAt: Path) {
    const entries = [dig(document.value, `${section}s`)].flat();
    const index = entries.findIndex((entry) => name && dig(entry, "name") === name);
    if (index < 0) {
      const names = entries.flatMap((entry) => dig(entry, "name") ?? []).join(", ") || "none";
      const cure = section === "context" ? "name one in the federation file's `context`" : "correct the name";
      throw new GarboardError(
        "invalid-file",
        `the kubeconfig has no ${name ? `${section} ${name}` : `current ${section}`}`,
        {
          at: document.locate(namedAt),
          hint: `${cure}. Its ${section}s: ${names}.`,
        },
      );
    }
    this.document = document;
    this.path = [`${section}s`, index, section];
  }

  follow(section: string): Entry {
    return new Entry(this.document, section, this.text(section), [...this.path, section]);
  }

  value(...keys: Path): unknown {
    return dig(this.document.value, ...this.path, ...keys);
  }

  text(...keys: Path): string | undefined {
    const value = this.value(...keys);
    return typeof value === "string" && value !== "" ? value : undefined;
  }

  refuse(key: string, message: string, hint: string): GarboardError {
    return new GarboardError("invalid-file", message, { hint, at: this.document.locate([...this.path, key]) });
  }

  /** What stands in `KEY-data`, or in the file that `KEY` names. */
  async content(key: string, folder: string): Promise<string | undefined> {
    const [data, file] = [this.text(`${key}-data`), this.text(key)];
    if (data || !file) return data && Buffer.from(data, "base64").toString();
    return readFile(resolve(folder, file), "utf8").catch((error: unknown) =>
      Promise.reject(this.refuse(key, `cannot read ${key}: ${messageOf(error)}`, "check the path.")),
    );
  }
}

/** Reads a kubeconfig's current context, or the one named. A credential plugin is run once. */
export async function readKubeLogin(
  file: string,
  context: string | undefined,
  signal: AbortSignal,
): Promise<KubeLogin> {
  const problems: Problem[] = [];
  const [document] = parseDocuments(await readSource(file), file, problems);
  const empty = { message: "the kubeconfig is empty", at: { file, line: 1, column: 1 }, hint: "name another." };
  if (problems.length > 0 || !document) throw invalid(file, problems.length > 0 ? problems : [empty]);
  const folder = dirname(file);
  const chosen = new Entry(document, "context", context ?? dig(document.value, "current-context"), ["current-context"]);
  const [cluster, user] = [chosen.follow("cluster"), chosen.follow("user")];

  const written = cluster.text("server") ?? "";
  const url = URL.canParse(written) ? new URL(written) : undefined;
  const direct = "give the API server's own address, as https://HOST:PORT.";
  if (url?.protocol !== "https:" || url.pathname !== "/")
    throw cluster.refuse("server", "this server cannot be used", direct);
  if (cluster.text("proxy-url")) throw cluster.refuse("proxy-url", "a proxy is not supported", direct);
  if (parseBoolean(cluster.text("insecure-skip-tls-verify") ?? "")) {
    throw cluster.refuse(
      "insecure-skip-tls-verify",
      "the server must be verified",
      "give certificate-authority-data instead.",
    );
  }

  const given = user.value("exec") ? await runPlugin(user, folder, signal) : {};
  const token = given.token ?? user.text("token") ?? (await user.content("tokenFile", folder))?.trim();
  const cert = given.clientCertificateData ?? (await user.content("client-certificate", folder));
  const key = given.clientKeyData ?? (await user.content("client-key", folder));
  if (!token && !(cert && key)) {
    throw user.refuse(
      "user",
      "this user has no credential that garboard reads",
      "give it a token, a certificate and key, or `exec`.",
    );
  }
  const serverName = cluster.text("tls-server-name") ?? url.hostname.replace(/^\[|\]$/g, "");
  const ca = await cluster.content("certificate-authority", folder);
  return {
    server: `${url.hostname}:${url.port || 443}`,
    credentials: { ca, cert, key, token: () => token, serverName },
  };
}

async function runPlugin(
  user: Entry,
  folder: string,
  signal: AbortSignal,
): Promise<Record<string, string | undefined>> {
  const list = (key: string): unknown[] => [user.value("exec", key) ?? []].flat();
  const command = user.text("exec", "command") ?? "";
  const request = { apiVersion: user.text("exec", "apiVersion"), kind: "ExecCredential", spec: { interactive: false } };
  const own = Object.fromEntries(list("env").map((one) => [dig(one, "name"), dig(one, "value")]));
  const env = { ...process.env, ...own, KUBERNETES_EXEC_INFO: JSON.stringify(request) };
  const program = command.includes("/") ? resolve(folder, command) : command;
  const output = await exec([program, ...list("args").map(String)], { env, signal });
  try {
    return JSON.parse(output).status ?? {};
  } catch {
    throw user.refuse("exec", `${command} printed no credential`, "check that kubectl works with this kubeconfig.");
  }
}
