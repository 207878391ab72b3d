// The one rule for what counts as a secret in text. Every pattern takes linear time, since files and logs are large.

export const MASK = "********";

const SECRET_WORD =
  /(passw(or)?ds?|passphrase|passcode|secrets?|tokens?|credentials?|(api|auth|access|secret|private|license|ssh|master|signing|encryption)key)$|^((require|master|db|ssh|root|admin|key|store)?pass|pwd?|creds?|psk|bindpw|bearer)$/;
/** These name a secret only at the end: `auth`, but not `auth-delay`. */
const SECRET_ENDING = /^(keys?|auth|authorization|cookie|salt|pin|dsn|license|community|signature|sig)$/;
/** A name that ends so says something about a secret, and does not hold it. */
const ABOUT_A_SECRET =
  /^((file|path|dir|name|ref|id|url|mode|type|method|provider|plugin|audience)s?|namespace|issuer|config|policy|strategy|version|ttl|timeout|period|expiration|algorithm|prefix|header|endpoint|env|command|helper|store|authentication)$/;
const PUBLIC_KEY = /^(public|pub|topology|label|host|authorized|gpg|cache|sort)$/;

const BOOLEAN = /^(true|false|yes|no|on|off|null|none|~|""|''|\{\}|\[\]|)$/i;
/** Not any text that starts with a slash: one in 64 base64 keys does. */
const PATH =
  /^(~|\.\.?|\/(etc|var|run|usr|opt|home|root|srv|mnt|tmp|dev|data|proc|sys))\/[\w./@,:-]*$|^[\w./-]+\.(pem|key|crt|json|ya?ml|conf)$/;
const REFERENCE = /^(\$[A-Z_]+|\$\{\w+\}|\{ ?(env|file): [^{}]*\})$/;

function wordsOf(name: string): string[] {
  const spaced = name.slice(-100).replace(/([a-z])([A-Z])/g, "$1 $2");
  return spaced.toLowerCase().match(/[a-z]+/g) ?? [];
}

/** Whether a key, flag or variable of this name holds a secret: `AGENT_TOKEN` does, and `token-auth-file` does not. */
export function isSecretName(name: string): boolean {
  const words = wordsOf(name);
  const [last = "", before = ""] = words.toReversed();
  if (ABOUT_A_SECRET.test(last)) return before === "secret" && last === "id";
  return words.some((word) => SECRET_WORD.test(word)) || (SECRET_ENDING.test(last) && !PUBLIC_KEY.test(before));
}

/** Booleans, paths and references stay readable whatever they are called, as in `anonymous-auth=false`. */
export function isSecretSetting(name: string, value: string): boolean {
  if (!isSecretName(name) || [BOOLEAN, PATH, REFERENCE].some((harmless) => harmless.test(value))) return false;
  // A taint's or a selector's key, or an object's in a controller's log.
  if (name === "key") return !/^([a-z-]+|[a-z\d.-]+\/[a-z\d./-]+)$/.test(value);
  const last = wordsOf(name).at(-1) ?? "";
  const isAmount = /^\d{1,4}(ms|[smhd])?$/.test(value) && !SECRET_WORD.test(last) && !SECRET_ENDING.test(last);
  return !isAmount;
}

/** Told of each secret that is masked. */
export type Found = (secret: string) => void;

/** In each, the first group stays and the second is the secret. */
const SHAPES = [
  /(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----)([\s\S]*?)(?=-----END |$)/g,
  // PEM in base64, as kubeconfigs have it.
  /()(LS0tLS1CRUdJTi[\w+/=]+)/g,
  /(?<![\w-])()(eyJ[\w-]+\.[\w-]+\.[\w-]*)/g,
  /\b()((?:AGE-SECRET-KEY-|gh[opsur]_|github_pat_|glpat-|xox[abps]-|tskey-|hvs\.|sk_live_)[\w-]{10,})/g,
  // A bootstrap token. The id before the dot is public.
  /\b([a-z0-9]{6}\.)([a-z0-9]{16})\b(?![.-]\w)/g,
  /\b((?:Bearer|Basic) )(?![a-z]+\b(?![.~+/=-]\w))([\w.~+/=-]{8,})/g,
  // A password that nobody escaped may hold a space, a slash or an @. After a port's number, a space ends the URL.
  // A URL that was taken for a path has lost a slash.
  /(:\/\/|\b(?:https?|oci|docker):\/(?!\/))([^\s/:@[]{0,200}:(?!\d{1,5}(?!\w))[^\n]{0,500}|[^\s/:@[]{0,200}:\S{0,500}|[^\s/]{1,2000})(?=@(?!sha\d+:))/g,
  // A comment or a comma has cut the URL off inside its password.
  /(\bhttps?:\/\/?[\w.-]{1,64}:)(?!\d{1,5}(?!\w)|PORT\b|port\b|\$[A-Z_]+\b|[${]\{)(\S{2,}.*)/g,
  /(?<![\w.:@*-])([\w.-]{1,64}:)(?!\/|\d{1,5},)([^\s"']{1,200})(?=@(?!sha\d+:)[\w[])/g,
  /((?<!\S)(?:-u|--user|--proxy-user)[ =]["']?[\w.@-]{1,64}:)([^\s"']+)/g,
  /(\blogin[ \t]{1,20}\S{1,200}\s{1,20}password[ \t]{1,20})(\S+)/g,
  /(<(?:\w{0,30}(?:[Pp]assword|[Ss]ecret|[Tt]oken|[Aa]pi[Kk]ey))>)([^<\n]+)(?=<\/)/g,
];

function hide(secret: string, found?: Found): string {
  found?.(secret);
  return secret.replace(/[^\r\n]+/g, MASK);
}

/**
 * Masks what is a secret wherever it stands: private keys, tokens and logins in URLs. This is the part of the rule that
 * suits garboard's own sentences, in which a word before a colon is no setting's name.
 */
export function maskShapes(text: string, found?: Found): string {
  const mask = (_: string, kept: string, secret: string): string => kept + hide(secret, found);
  return SHAPES.reduce((rest, shape) => rest.replace(shape, mask), text);
}

/** `NAME=`, `"name": `, `name => `, `--name `, or the first of a line's two words. */
const NAME = /(?<![\w.-])([\w.-]{1,100})(?:\\?["']?\]?[ \t]{0,40}(?:=>|:=|[:=])[ \t]*|[ \t]+)/g;
const QUOTED = /\\"(?:(?!\\").)*(?:\\")?|"(?:[^"\\]|\\.)*"?|'[^']*'?/y;
const LINE_START = /^[\s#;/-]*(export +)?["']?$/;

/** Where the value that starts at `from` ends. A setting that has its line to itself may have spaces in its value. */
function endOfValue(line: string, from: number, hasLine: boolean): number {
  QUOTED.lastIndex = from;
  const isQuoted = QUOTED.test(line);
  if (hasLine && !isQuoted) return line.trimEnd().length;
  const rest = isQuoted ? /[^\s,;}\])]*/y : /\S*/y;
  rest.lastIndex = isQuoted ? QUOTED.lastIndex : from;
  rest.test(line);
  return rest.lastIndex;
}

function maskLine(line: string, found?: Found): string {
  let [shown, done] = ["", 0];
  for (const { 0: whole, 1: name = "", index } of line.matchAll(NAME)) {
    const from = index + whole.length;
    if (index < done || !isSecretName(name)) continue;
    const isFirst = index < 200 && LINE_START.test(line.slice(0, index));
    const isAssigned = whole.trimEnd() !== name;
    const isFlag = name.startsWith("-");
    const isPair = isFirst && /^(\S+|".*");?\s*$/.test(line.slice(from));
    if (!isAssigned && !(isFlag ? line[from] !== "-" : isPair)) continue;
    const word = line.slice(from, from + 300).replace(/\s.*|(?<=^true|^false),.*/s, "");
    if (!isSecretSetting(name, word.replace(/^\\?["']|\\?["']?[,;}\]]*$/g, "")) && /^\S*$|^[^\s"']/.test(word)) {
      // `password: no way` is a password, and `anonymous-auth=false --v=2` is not.
      if (!isFirst || isFlag || !/^\S+\s+[^\s#-]/.test(line.slice(from)) || !/pass/i.test(name)) continue;
    }
    const end = endOfValue(line, from, isFirst && !isFlag);
    const value = line.slice(from, end);
    if (REFERENCE.test(value) || /^([|>][-+\d]{0,2}|[[{])$/.test(value)) continue;
    // In a script, a command may follow the value.
    found?.(value.replace(/\s.*/s, ""));
    shown += line.slice(done, from) + hide(value.replace(/^\\?(["'])(.*?)\\?\1$/, "$2"), found);
    done = end;
  }
  return shown + line.slice(done);
}

const YAML_KEY = /^([ \t]*(?:- +){0,9})["']?([\w./-]+)["']?[ \t]*(:(?!\S)|=)[ \t]*(.*)$/s;

/** Masks the secrets in a file, a log or another program's error. The result has as many lines as `text`. */
export function maskText(text: string, found?: Found): string {
  const hasSecretObject = /\bkind"?: *["']?Secret\b/.test(text);
  // A value may stand on the lines below its name, or be named by the `name:` above it.
  let block: { indent: number; isText: boolean; isData: boolean } | undefined;
  let variable: string | undefined;
  const lines = maskShapes(text, found).split("\n");
  const shown = lines.map((line) => {
    const indent = line.search(/\S/);
    if (indent < 0) return line;
    const [, lead = "", name, , rest = ""] = YAML_KEY.exec(line.slice(0, 100_000).trimEnd()) ?? [];
    const value = rest.replace(/^["']|["']?,?$/g, "");
    const from = (start: number): string => line.slice(0, start) + hide(line.slice(start).trimEnd(), found);
    const masksValue = (): string => from(line.indexOf(rest, lead.length + (name?.length ?? 0)));
    if (block && (indent > block.indent || (indent === block.indent && line[indent] === "-"))) {
      if (block.isText || name === undefined) return from(indent);
      if (block.isData && rest !== "") {
        if (/^[|>]/.test(rest)) block.isText = true;
        return masksValue();
      }
    } else block = undefined;
    const called = name === "value" && variable ? variable : name;
    variable = name === "name" ? value : undefined;
    if (called === undefined) return maskLine(line, found);
    const isData = hasSecretObject && /^(data|stringData)$/.test(called);
    const isText = /^[|>][-+\d]{0,2}$/.test(rest);
    if ((isData || isSecretName(called)) && (isText || /^[[{]?$/.test(rest))) {
      block ??= { indent: lead.length, isText, isData };
      block.isText ||= isText;
      return line;
    }
    return isData || (called !== name && isSecretSetting(called, value)) ? masksValue() : maskLine(line, found);
  });
  return shown.join("\n");
}

/** Whether there is anything to mask in this setting's value. */
export function holdsSecret(name: string, value: string): boolean {
  return isSecretSetting(name, value) || maskText(value) !== value;
}

/** Whether all that a file holds is secret: not everyone on the host may read it, or its name says so. */
export function isSecretFile(path: string, mode: number): boolean {
  const name = path.slice(path.lastIndexOf("/") + 1);
  const isNamed = isSecretName(name.replace(/\.(txt|csv|pem)$/, "")) && !/\.(ya?ml|json|conf|toml|sh|env)$/.test(name);
  return (mode & 0o004) === 0 || isNamed || /^\.?(pgpass|netrc|shadow)$/.test(name);
}

/** A name, a number, a path, an address or a range. Anything else may be a login, or two values run together. */
const PLAIN_WORD =
  /^([a-z]+:\/\/)?([\p{L}\w.*/~-]*(:\d{1,5})?|\[?[\da-f]{0,4}(:[\da-f]{0,4}){2,7}(\](:\d{1,5})?)?)(\/[\w./-]*)?%?$/iu;

/** Whether an error may repeat this text, which the user typed where it does not belong. */
export function isQuotable(text: string): boolean {
  const visible = text.slice(0, 200).replace(/^[\p{Z}\p{Cf}]+|[\p{Z}\p{Cf}\n]+$/gu, "");
  return PLAIN_WORD.test(visible) && maskShapes(visible) === visible;
}
