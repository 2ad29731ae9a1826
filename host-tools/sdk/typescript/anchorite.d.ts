// The types of the module "anchorite". The engine has its code, so there is nothing to install.
//
// A tool never sees a refusal: if the gate refuses an effect, the call ends there.

declare module "anchorite" {
  /** Defines a tool. `anchorite tool add` adds each one that the file exports. */
  export function tool<
    Input extends Schema = { type: "object" },
    Output extends Schema | undefined = undefined,
    Whole extends boolean = false,
  >(definition: Definition<Input, Output, Whole>): Definition<Input, Output, Whole>;

  export interface Definition<Input, Output, Whole> {
    /** What the agent is told about the tool. */
    description: string;
    /** Its arguments, as an object. Without this it takes none. */
    input?: Input;
    /** Its result, as an object. The agent then also gets the result as `structuredContent`. */
    output?: Output;
    annotations?: Annotations;
    /** Whether `run` returns a whole MCP result, which can hold images. */
    wholeResult?: Whole;
    /** A string is the result as it is, and anything else becomes JSON. An exception fails the call. */
    run(
      input: Parsed<Input>,
    ): Awaitable<Whole extends true ? Result<Given<Output>> : Given<Output>>;
  }

  /** Hints for the agent's client. The gate does not go by them. */
  export interface Annotations {
    title?: string;
    readOnlyHint?: boolean;
    destructiveHint?: boolean;
    idempotentHint?: boolean;
    openWorldHint?: boolean;
  }

  export interface Result<Structured = unknown> {
    content: Content[];
    structuredContent?: Structured;
    isError?: boolean;
  }

  export type Content =
    { type: "text"; text: string } | { type: "image" | "audio"; data: string; mimeType: string };

  /** An item of a whole result's `content`. */
  export function image(bytes: Bytes, mimeType: string): Content;

  /** What the call's cell is bound to, as in `binding("customer")`. No agent can change it. */
  export function binding(name: string): string | undefined;

  /** An effect that the gate allowed, and that then failed. */
  export class EffectError extends Error {}

  export const store: {
    /** `fs.read`: the value as text, if there is one. Like `scan`, it throws if that is not UTF-8. */
    get(collection: string, key: string): string | undefined;
    getBytes(collection: string, key: string): Uint8Array<ArrayBuffer> | undefined;
    /** `fs.read`: up to 1,000 keys after `after`, in byte order. */
    list(collection: string, after?: string): string[];
    /** `fs.read`: the keys and values in a range, in byte order. About 2 MiB are one effect. */
    scan(collection: string, range?: Range): Generator<[key: string, value: string]>;
    scanBytes(
      collection: string,
      range?: Range,
    ): Generator<[key: string, value: Uint8Array<ArrayBuffer>]>;
    /** `fs.write.rev`: stages a write, which commits when the call succeeds. */
    put(collection: string, key: string, value: string | Bytes): void;
    /** `fs.write.rev`: stages a deletion, likewise. */
    delete(collection: string, key: string): void;
    /** `fs.write.irrev`: writes at once, with no undo. */
    overwrite(collection: string, key: string, value: string | Bytes): void;
    /** `fs.write.irrev`: deletes at once, and purges the key's undo history. */
    erase(collection: string, key: string): void;
    /** `fs.write.irrev`: overwrites below the cell's label, once an approver declassifies the value. */
    release(collection: string, key: string, value: string | Bytes): void;
    /** `mutate.schema`: creates a member of a family that the project declares, such as `case-*`. */
    createCollection(collection: string): void;
    /** `mutate.schema`: drops such a member. */
    dropCollection(collection: string): void;
  };

  /** The keys with `from <= key < before`. Either may be left out. */
  export interface Range {
    from?: string;
    before?: string;
  }

  /** `tool.invoke`: calls a tool in the same cell, and returns its output. */
  export function invoke(tool: string, input?: object): string;
  /** `spawn.proc`: starts a tool in the background. */
  export function spawn(tool: string, input?: object): void;
  /** `publish`: posts to a sink, and returns the reply's body. */
  export function publish(destination: string, body: string | Bytes): string;
  /** `pay`: pays a whole amount from the cell's budget, and returns the reply's body. */
  export function pay(destination: string, amount: number | bigint, memo: string): string;

  export type Bytes = ArrayBuffer | ArrayBufferView;
  export type Schema = StandardSchema | JsonSchema;

  export interface JsonSchema {
    type: "object";
    [keyword: string]: unknown;
  }

  /** What zod, ArkType and others have in common: https://standardschema.dev */
  export interface StandardSchema<In = unknown, Out = unknown> {
    readonly "~standard": {
      readonly vendor: string;
      readonly types?: { readonly input: In; readonly output: Out } | undefined;
      readonly validate: (value: unknown) => Awaitable<Validated<Out>>;
      readonly jsonSchema: Record<
        "input" | "output",
        (options: { target: "draft-2020-12" }) => Record<string, unknown>
      >;
    };
  }

  type Awaitable<T> = T | Promise<T>;
  type Validated<T> =
    { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };
  interface Issue {
    readonly message: string;
    readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
  }
  /** What a schema makes of the arguments. */
  type Parsed<S> = S extends StandardSchema<unknown, infer Out> ? Out : Record<string, unknown>;
  /** What a schema takes as a result. */
  type Given<S> = S extends StandardSchema<infer In, unknown> ? In : unknown;
}

/** `net.egress` is the global `fetch`. */
interface RequestInit {
  /** The destination's name, for a path alone, or for a URL that several of them could serve. */
  destination?: string;
}
