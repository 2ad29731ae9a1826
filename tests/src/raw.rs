//! A client that sends the gateway exactly the bytes that it is given, and verifies nothing.

use std::io;

use anchorite_client::CellFile;
use anchorite_tls::ClientStream;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::owner;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use crate::{Booted, PATIENCE, Project};

pub struct Raw {
    pub stream: ClientStream<TcpStream>,
    exporter: Digest,
    /// The lines that follow the first of each request.
    headers: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: String,
}

/// What a test boot tells its principal.
pub struct Vitals {
    pub free_bytes: usize,
    /// How many clients can be connected at once.
    pub connections: usize,
}

impl Raw {
    pub async fn stranger(url: &str) -> io::Result<Self> {
        let (stream, session) = anchorite_tls::connect(dial(url).await?).await?;
        Ok(Self { stream, exporter: session.exporter, headers: "Host: a\r\n".into() })
    }

    pub async fn for_cell(cell: &CellFile) -> Self {
        Self::stranger(&cell.endpoint.url).await.unwrap().holding(cell)
    }

    pub async fn for_principal(url: &str, key: &SecretKey) -> Self {
        let raw = Self::stranger(url).await.unwrap();
        let login = owner::authorization(key, &raw.exporter);
        raw.with_header("Authorization", &login)
    }

    /// It shows the cell's key from now on.
    #[must_use]
    pub fn holding(self, cell: &CellFile) -> Self {
        let login = cell.key.authorization(&self.exporter);
        self.with_header("Authorization", &login)
    }

    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// A request up to its body. `start` is its method and target, and `more` is whole lines.
    pub fn head(&self, start: &str, more: &str) -> String {
        format!("{start} HTTP/1.1\r\n{}{more}\r\n", self.headers)
    }

    pub fn posting(&self, body: &str) -> String {
        self.head("POST /mcp", &format!("Content-Length: {}\r\n", body.len())) + body
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.write_all(bytes.as_ref()).await?;
        self.stream.flush().await
    }

    pub async fn answer(&mut self) -> io::Result<Answer> {
        let first = self.line().await?;
        let status = first.split(' ').nth(1).and_then(|status| status.parse().ok());
        let (mut length, mut body) = (None, Vec::new());
        while let Some((name, value)) = self.line().await?.split_once(": ") {
            length = length.or((name == "content-length").then(|| value.parse().unwrap()));
        }
        match length {
            Some(length) => _ = (&mut self.stream).take(length).read_to_end(&mut body).await?,
            None => loop {
                let length = u64::from_str_radix(&self.line().await?, 16).unwrap();
                (&mut self.stream).take(length).read_to_end(&mut body).await?;
                self.line().await?;
                if length == 0 {
                    break;
                }
            },
        }
        Ok(Answer { status: status.expect(&first), body: String::from_utf8(body).unwrap() })
    }

    pub async fn ask(&mut self, request: impl AsRef<[u8]>) -> Answer {
        // The gateway may refuse a request without reading all of it.
        _ = self.send(request).await;
        tokio::time::timeout(PATIENCE, self.answer()).await.unwrap().unwrap()
    }

    pub async fn get(&mut self, target: &str) -> Answer {
        self.ask(self.head(&format!("GET {target}"), "")).await
    }

    pub async fn post(&mut self, body: &str) -> Answer {
        self.ask(self.posting(body)).await
    }

    /// The JSON-RPC result.
    pub async fn call(&mut self, tool: &str, arguments: &str) -> Value {
        let answer = self.post(&calling(tool, arguments)).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json()["result"].take()
    }

    /// Waits until the gateway hangs up.
    pub async fn closed(&mut self) {
        _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
    }

    /// For a principal.
    pub async fn vitals(&mut self) -> Vitals {
        let vitals = self.get("/vitals").await.json();
        let [free_bytes, connections] = ["free_bytes", "connections"]
            .map(|name| vitals[name].as_u64().unwrap().try_into().unwrap());
        Vitals { free_bytes, connections }
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line).await?;
        line.strip_suffix("\r\n").map(Into::into).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub async fn dial(url: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(url.trim_start_matches("https://")).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// The body of a call with the id 1. `arguments` goes in as it is.
pub fn calling(tool: &str, arguments: &str) -> String {
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
}

pub async fn vitals(project: &Project, booted: &Booted) -> Vitals {
    Raw::for_principal(&booted.url, &owner_key(project)).await.vitals().await
}

/// The key of the starter project's principal.
pub fn owner_key(project: &Project) -> SecretKey {
    anchorite_project::keys::read(&project.root.join(".anchorite/keys/owner.key")).unwrap()
}

/// Runs a future, which may spawn local tasks.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, work)
}
