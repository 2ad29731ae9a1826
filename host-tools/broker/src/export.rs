//! Exports an instance's log: from its store, or through the broker that has that store open.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anchorite_audit::export::{Exporter, Line};
use anchorite_wire::keys::SecretKey;

use crate::{Broker, Error, Store, now};

const BUFFER: usize = 1 << 16;

/// Returns the number of records.
pub fn write(
    store: &Path,
    socket: &Path,
    instance: &str,
    key: &SecretKey,
    out: impl Write,
) -> Result<u64, Error> {
    // A broker that is starting or ending holds the store for a moment without answering.
    for _ in 0..100 {
        match Store::open(store) {
            Err(error) if error.is_busy() => {}
            store => return from_store(&store?, instance, key, out),
        }
        if let Ok(mut input) =
            UnixStream::connect(socket).map(|stream| BufReader::with_capacity(BUFFER, stream))
            && input.fill_buf().is_ok_and(|bytes| !bytes.is_empty())
        {
            return relay(input, out);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(io::Error::other("the store is in use, and no broker answers for it").into())
}

/// Sends the log to whoever connects to `socket`, whose folder must keep others out.
pub fn offer(broker: Arc<Broker>, socket: &Path, report: fn(&Error)) -> io::Result<()> {
    // This broker has the store open, so a socket that is there is a dead one's.
    _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    let send = move |stream: UnixStream| match from_store(
        &broker.store,
        &broker.admits.instance,
        &broker.key,
        stream,
    ) {
        Ok(_) | Err(Error::Export(anchorite_audit::export::Error::Io(_))) => {}
        Err(error) => report(&error),
    };
    std::thread::spawn(move || {
        std::thread::scope(|scope| {
            listener.incoming().flatten().for_each(|stream| _ = scope.spawn(|| send(stream)))
        })
    });
    Ok(())
}

fn from_store(
    store: &Store,
    instance: &str,
    key: &SecretKey,
    out: impl Write,
) -> Result<u64, Error> {
    // The time is taken first: everything acknowledged by then is in the view.
    let (time, view) = (now(), store.view()?);
    let mut exporter = Exporter::new(
        BufWriter::with_capacity(BUFFER, out),
        instance,
        view.instance(instance)?.state_key,
    )?;
    view.groups(instance, 0)?.try_for_each(|group| Ok::<_, Error>(exporter.group(group?)?))?;
    Ok(exporter.finish(key, time)?)
}

fn relay(input: impl BufRead, out: impl Write) -> Result<u64, Error> {
    let (mut out, mut last) = (BufWriter::with_capacity(BUFFER, out), String::new());
    for line in input.lines() {
        last = line?;
        writeln!(out, "{last}")?;
    }
    out.flush()?;
    match serde_json::from_str(&last) {
        Ok(Line::End(end)) => Ok(end.statement.size),
        _ => Err(io::Error::other("the broker did not finish the export").into()),
    }
}
