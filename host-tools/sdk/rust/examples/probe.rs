//! A tool for the SDK's tests, which asks for the effect that its arguments name.

use anchorite::net::{self, Request};
use anchorite::{Outcome, sink, store, tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    op: String,
    target: String,
    key: String,
    value: String,
    #[serde(default)]
    amount: u32,
}

fn main() {
    anchorite::run("Asks for one effect.", probe);
}

fn probe(Arguments { op, target, key, value, amount }: Arguments) -> Outcome<String> {
    let done = |()| b"done".to_vec();
    Ok(String::from_utf8(match op.as_str() {
        "get" => store::get(&target, &key)?.unwrap_or(b"missing".into()),
        "list" => store::list(&target, &key)?.join(" ").into(),
        "scan" => {
            let shown =
                |(key, value): (String, Vec<u8>)| [key.as_bytes(), b"=", &value, b";"].concat();
            let objects = store::scan(&target, &key, "~").map(|object| object.map(shown));
            objects.collect::<Result<Vec<_>, _>>()?.concat()
        }
        "put" => done(store::put(&target, &key, value)?),
        "delete" => done(store::delete(&target, &key)?),
        "overwrite" => done(store::overwrite(&target, &key, value)?),
        "erase" => done(store::erase(&target, &key)?),
        "release" => done(store::release(&target, &key, value)?),
        "create" => done(store::create_collection(&target)?),
        "drop" => done(store::drop_collection(&target)?),
        "invoke" => tool::invoke(&target, &json!({ "text": value }))?,
        "spawn" => done(tool::spawn(&target, &json!({ "text": value }))?),
        "publish" => sink::publish(&target, value)?,
        "pay" => sink::pay(&target, amount.into(), &value)?,
        "fetch" => {
            let request = Request::new("POST", key).header("accept", "text/plain").body(value);
            let reply = net::fetch(&target, &request)?;
            format!("{} {} {}", reply.status, reply.headers["etag"], reply.body).into()
        }
        "binding" => anchorite::binding(&key).unwrap_or("missing".into()).into(),
        "world" => {
            let mut bytes = [0; 16];
            anchorite::random(&mut bytes);
            format!("{} {}", anchorite::now().as_secs(), u128::from_le_bytes(bytes)).into()
        }
        _ => panic!("no such op"),
    })?)
}
