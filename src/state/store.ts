export interface Lock {
  /** Aborts if the lock is lost while held. */
  lost: AbortSignal;
  release(): Promise<void>;
}

/** Small private documents, grouped by cluster. Each write is atomic and durable. */
export interface Store {
  /** Where it is, for messages. */
  readonly location: string;
  read(cluster: string, key: string): Promise<string | undefined>;
  write(cluster: string, key: string, content: string): Promise<void>;
  remove(cluster: string, key: string): Promise<void>;
  /** The clusters that have a document under `key`. */
  list(key: string): Promise<string[]>;
  /** Fails at once, naming the holder, if another run has it. */
  lock(cluster: string, purpose: string): Promise<Lock>;
}
