/** The bucket and the segments of `s3://bucket/some/prefix`. */
export function parseS3Url(url: string): { bucket: string; parts: string[] } | undefined {
  const [, bucket, path = ""] = /^s3:\/\/([\w.-]{3,255})(\/[^?#@\\\p{Cc}]*)?$/u.exec(url) ?? [];
  const parts = path.split("/").filter(Boolean);
  return bucket && !parts.some((part) => /^\.\.?$/.test(part)) ? { bucket, parts } : undefined;
}
