// The imports of the module "anchorite", which takes its name from this file.
// Each argument is a pointer and a length. An effect returns the length of its answer, -1 if there is
// no such object or collection, or -2 if it failed, and then its answer is the reason.

export declare function answer_read(place: usize, length: i32): i32;
export declare function store_get(
  collection: usize,
  collectionLength: i32,
  key: usize,
  keyLength: i32,
): i32;
export declare function store_list(
  collection: usize,
  collectionLength: i32,
  after: usize,
  afterLength: i32,
): i32;
export declare function store_put(
  collection: usize,
  collectionLength: i32,
  key: usize,
  keyLength: i32,
  value: usize,
  valueLength: i32,
): i32;
export declare function store_delete(
  collection: usize,
  collectionLength: i32,
  key: usize,
  keyLength: i32,
): i32;
export declare function store_overwrite(
  collection: usize,
  collectionLength: i32,
  key: usize,
  keyLength: i32,
  value: usize,
  valueLength: i32,
): i32;
export declare function store_erase(
  collection: usize,
  collectionLength: i32,
  key: usize,
  keyLength: i32,
): i32;
export declare function store_release(
  collection: usize,
  collectionLength: i32,
  key: usize,
  keyLength: i32,
  value: usize,
  valueLength: i32,
): i32;
export declare function net_fetch(
  destination: usize,
  destinationLength: i32,
  request: usize,
  requestLength: i32,
): i32;
export declare function tool_invoke(
  tool: usize,
  toolLength: i32,
  input: usize,
  inputLength: i32,
): i32;
export declare function tool_spawn(
  tool: usize,
  toolLength: i32,
  input: usize,
  inputLength: i32,
): i32;
export declare function sink_publish(
  destination: usize,
  destinationLength: i32,
  body: usize,
  bodyLength: i32,
): i32;
export declare function sink_pay(
  destination: usize,
  destinationLength: i32,
  amount: i64,
  memo: usize,
  memoLength: i32,
): i32;
export declare function collection_create(collection: usize, collectionLength: i32): i32;
export declare function collection_drop(collection: usize, collectionLength: i32): i32;
