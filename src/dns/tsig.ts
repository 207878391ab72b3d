import { createHmac, timingSafeEqual } from "node:crypto";
import packet from "dns-packet";

// Signatures on DNS messages, as in RFC 8945.

export interface TsigKey {
  keyName: string;
  /** Such as hmac-sha256. */
  algorithm: string;
  /** In base64. */
  key: string;
}

interface Codec {
  decode: ((message: Buffer, offset: number) => unknown) & { bytes: number };
  encode(value: unknown): Buffer;
}

/** The library has these, and its typings do not. */
export const codecs = packet as unknown as Record<"name" | "question" | "answer", Codec>;

export const HEADER = 12;
export const CLASS = { none: 254, any: 255 } as const;
const TSIG = 250;
const FUDGE = 300;
const ERRORS: Record<number, string> = {
  16: "the key is wrong",
  17: "it knows no key of that name and algorithm",
  18: "its clock is more than five minutes from ours",
};

export function words(...values: number[]): Buffer {
  return Buffer.from(values.flatMap((value) => [value >> 8, value & 255]));
}

function wireName(name: string): Buffer {
  return codecs.name.encode(name.toLowerCase());
}

/** `times` are the time and its tolerance; `tail` the error and what goes with it. */
function digest({ keyName, algorithm, key }: TsigKey, signed: Buffer[], times: Buffer, tail: Buffer): Buffer {
  const parts = [...signed, wireName(keyName), words(CLASS.any, 0, 0), wireName(algorithm), times, tail];
  return createHmac(algorithm.replace("hmac-", ""), Buffer.from(key, "base64")).update(Buffer.concat(parts)).digest();
}

function withAdditionals(message: Buffer, more: number): Buffer {
  const copy = Buffer.from(message);
  copy.writeUInt16BE(copy.readUInt16BE(10) + more, 10);
  return copy;
}

export function sign(message: Buffer, key: TsigKey): { signed: Buffer; mac: Buffer } {
  const times = words(0, 0, 0, FUDGE);
  times.writeUIntBE(Math.floor(Date.now() / 1000), 0, 6);
  const mac = digest(key, [message], times, words(0, 0));
  const data = Buffer.concat([
    wireName(key.algorithm),
    times,
    words(mac.length),
    mac,
    message.subarray(0, 2),
    words(0, 0),
  ]);
  const record = [wireName(key.keyName), words(TSIG, CLASS.any, 0, 0, data.length), data];
  return { signed: Buffer.concat([withAdditionals(message, 1), ...record]), mac };
}

/** Checks the signature on the answer to the request with this `mac`. Returns why it is invalid, if it is. */
export function verifyAnswer(answer: Buffer, mac: Buffer, key: TsigKey): string | undefined {
  let offset = HEADER;
  const skip = ({ decode }: Codec, times = 1): void => {
    for (let i = 0; i < times; i++) {
      decode(answer, offset);
      offset += decode.bytes;
    }
  };
  if (answer.readUInt16BE(10) === 0) return "its answer is not signed";
  skip(codecs.question, answer.readUInt16BE(4));
  skip(codecs.answer, answer.readUInt16BE(6) + answer.readUInt16BE(8) + answer.readUInt16BE(10) - 1);
  const unsigned = withAdditionals(answer.subarray(0, offset), -1);
  skip(codecs.name);
  if (answer.readUInt16BE(offset) !== TSIG) return "its answer is not signed";
  offset += 10;
  skip(codecs.name);
  const theirs = answer.subarray(offset + 10, offset + 10 + answer.readUInt16BE(offset + 8));
  const tail = answer.subarray(offset + 12 + theirs.length);
  const error = tail.readUInt16BE(0);
  if (error !== 0) return ERRORS[error] ?? `it reports the TSIG error ${error}`;
  const ours = digest(key, [words(mac.length), mac, unsigned], answer.subarray(offset, offset + 8), tail);
  return theirs.length === ours.length && timingSafeEqual(theirs, ours) ? undefined : "its answer's signature is wrong";
}
