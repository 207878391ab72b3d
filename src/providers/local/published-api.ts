import { once } from "node:events";
import { rm } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { GarboardError } from "../../errors.ts";
import { assetPath, readJson, writePrivate } from "../../os/files.ts";
import type { PortForward } from "../provider.ts";
import type { Daemon } from "./daemon.ts";
import type { LocalNetwork } from "./network.ts";

interface Publication {
  port: number;
  servers: { host: string; port: number }[];
}

/** A port on this machine's 127.0.0.1 that leads to a live API server. */
export class PublishedApi implements PortForward {
  private readonly network: LocalNetwork;
  private readonly file: string;
  private readonly daemon: Daemon;

  constructor(network: LocalNetwork, name = "api") {
    this.network = network;
    this.daemon = network.daemon(name);
    this.file = join(network.folder, `${name}.json`);
  }

  async port(): Promise<number | undefined> {
    return (await readJson<Publication>(this.file))?.port;
  }

  async isCurrent(servers: Publication["servers"], port: number | undefined): Promise<boolean> {
    const now = await readJson<Publication>(this.file);
    return isDeepStrictEqual(now, { port: port ?? now?.port, servers }) && this.daemon.isRunning();
  }

  async publish(servers: Publication["servers"], wanted: number | undefined): Promise<void> {
    const { daemon } = this;
    const port = wanted ?? (await this.port()) ?? 0;
    await daemon.stop();
    const listener = createServer((early) => early.destroy()).listen(port, "127.0.0.1");
    await once(listener, "listening").catch((cause: unknown) => {
      throw new GarboardError("refused", `port ${port} of 127.0.0.1 is in use`, { hint: "set local.apiPort.", cause });
    });
    try {
      await writePrivate(this.file, JSON.stringify({ port: (listener.address() as AddressInfo).port, servers }));
      // Node has no public way to hand a listening socket to a detached child.
      const { fd } = (listener as unknown as { _handle: { fd: number } })._handle;
      await daemon.start(this.network.inside(process.execPath, assetPath("local/forward.js"), this.file), [fd]);
    } finally {
      listener.close();
    }
  }

  async withdraw(): Promise<void> {
    await this.daemon.stop();
    await rm(this.file, { force: true });
  }
}
