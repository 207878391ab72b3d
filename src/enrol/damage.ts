import { sha256 } from "../os/files.ts";

// Checks for the parts of a bundle that SHA256SUMS cannot cover: the script that pins it, and what is around the files.

/** Ends a script or a YAML document with a comment that holds its digest. */
export function seal(text: string): string {
  return `${text}# sha256 ${sha256(text)}\n`;
}

function isSealed(text: string): boolean {
  return text === seal(text.slice(0, -seal("").length));
}

/** Format 1 has no seal. Its script and its user data vary in one value each, and have these digests without it. */
const UNSEALED_SCRIPT = "a03e35a1d8a8e483cbdd2ea71df0255a54df345e5a9089bc6e055bc4ccc779a3";
const UNSEALED_USER_DATA = "30d1cec8f218c02853cea1f00ebc8425293da4ab8760ca012ad3233a80c36db1";

/** Whether bootstrap.sh is whole, and pins this text of SHA256SUMS. */
export function isWholeScript(script: string, sums: string): boolean {
  const template = script.replace(sha256(sums), "@SUMS@");
  return template !== script && (isSealed(script) || sha256(template) === UNSEALED_SCRIPT);
}

/** `content` is the encoded tar in it. */
export function isWholeUserData(text: string, content: string): boolean {
  return isSealed(text) || sha256(text.replace(content, "")) === UNSEALED_USER_DATA;
}

const BLOCK = 512;

/**
 * Passes a tar on, and throws where a bit outside its files has changed. Readers of tars skip padding and the end
 * blocks, and are lenient about the way in which a header's checksum is written.
 */
export async function* checkFraming(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  const block = Buffer.alloc(BLOCK);
  let [filled, content, padding, endBlocks] = [0, 0, 0, 0];
  const isBlank = (bytes: Uint8Array): boolean => bytes.every((byte) => byte === 0);
  const demand = (isRight: boolean): void => {
    if (!isRight) throw new Error("the tar is damaged");
  };
  const readHeader = (): void => {
    const written = block.toString("latin1", 148, 156);
    const sum = block.fill(" ", 148, 156).reduce((total, byte) => total + byte, 0);
    demand(endBlocks === 0 && [" \0", "\0 "].some((end) => written === sum.toString(8).padStart(6, "0") + end));
    content = Number.parseInt(block.toString("latin1", 124, 136), 8);
    demand(content >= 0);
    padding = (BLOCK - (content % BLOCK)) % BLOCK;
  };

  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; ) {
      const part = chunk.subarray(at, at + (content || padding || BLOCK - filled));
      at += part.length;
      if (content > 0) content -= part.length;
      else if (padding > 0) {
        demand(isBlank(part));
        padding -= part.length;
      } else {
        block.set(part, filled);
        filled = (filled + part.length) % BLOCK;
        if (filled > 0) continue;
        if (isBlank(block)) endBlocks++;
        else readHeader();
      }
    }
    yield chunk;
  }
  demand(endBlocks >= 2);
}
