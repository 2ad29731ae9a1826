//! `audit challenge`, `audit qr` and `audit scan`.

use std::fs;
use std::io::{self, BufRead as _, BufReader, BufWriter, IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anchorite_airgap::{Key, Payload, Receiver, Sender, Size, Skipped, Symbol, Transfer};
use anchorite_project::files;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use super::verify::{Against, Auditor, Report};
use super::{open, unreadable};
use crate::output::{Failure, Output, Status, note};

const PICTURE_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
pub struct NewKey {
    /// Where to write the key, which stays with the auditor
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Qr {
    /// An export that answers a challenge; - reads it from standard input
    file: PathBuf,
    /// Write PNG files to this new folder, in place of showing frames until Ctrl-C
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many frames to make [default: with --out, 40% and two more than a scan needs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    frames: Option<u32>,
    /// From 10 to 40. Larger codes need fewer frames and a sharper picture [default: 25, or what fits the terminal]
    #[arg(long, value_name = "N")]
    qr_version: Option<Size>,
    /// How long the terminal shows each frame
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = humantime::parse_duration)]
    interval: Duration,
}

#[derive(clap::Args)]
pub struct Scan {
    /// PNG or JPEG files, folders of them, or another QR reader's text with a code on each line
    #[arg(required = true, value_name = "PICTURE")]
    pictures: Vec<PathBuf>,
    /// The key from `audit challenge`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Keep the export in this new file, once it has passed
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    against: Against,
}

impl NewKey {
    pub fn run(self, output: Output) -> Result<()> {
        ensure!(
            !self.file.exists(),
            "{} already exists, and each audit needs a new key",
            self.file.display()
        );
        let key = Key::new()?;
        files::write_secret(&self.file, key.to_json())?;
        output.report(json!({ "challenge": key.challenge().to_string() }), key.challenge())
    }
}

impl Qr {
    pub async fn run(self, output: Output) -> Result<()> {
        let size = match &self.out {
            Some(folder) => {
                let is_new =
                    fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
                ensure!(is_new, "{} is not empty", folder.display());
                self.qr_version.unwrap_or(Size::DEFAULT)
            }
            None => {
                ensure!(
                    io::stdout().is_terminal() && !output.json,
                    "frames need a terminal, or --out DIR"
                );
                size_for_terminal(self.qr_version)?
            }
        };
        let (payload, challenge) =
            Payload::pack(open(&self.file)?).with_context(|| self.file.display().to_string())?;
        let bytes = payload.bytes();
        let sender = Sender::new(payload, challenge, size)?;
        let needed = sender.needed();
        let wanted = self.frames.map(|frames| frames as usize);
        let Some(folder) = &self.out else {
            return self.show(&sender, size, wanted.unwrap_or(usize::MAX)).await;
        };

        let frames = wanted.unwrap_or((needed * 7).div_ceil(5) + 2);
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        for (number, frame) in sender.frames().take(frames).enumerate() {
            let path = folder.join(format!("{number:06}.png"));
            fs::write(&path, Symbol::new(&frame?, size)?.png()?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        output.report(
            json!({ "frames": frames, "needed": needed, "bytes": bytes, "challenge": challenge.to_string() }),
            format!("Wrote {frames} frames to {}. A scan needs any {needed} of them, or rarely one or two more.", folder.display()),
        )
    }

    async fn show(&self, sender: &Sender, size: Size, frames: usize) -> Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(b"\x1b[2J")?;
        for (shown, frame) in (1..=frames).zip(sender.frames()) {
            let symbol = Symbol::new(&frame?, size)?.for_terminal();
            let needed = sender.needed();
            // The cursor goes home and the new frame covers the old, so nothing flickers.
            out.write_all(
                format!(
                    "\x1b[H{symbol}Frame {shown}. A scan needs any {needed}. Ctrl-C ends.\x1b[K"
                )
                .as_bytes(),
            )?;
            out.flush()?;
            tokio::time::sleep(self.interval).await;
        }
        Ok(writeln!(out)?)
    }
}

impl Scan {
    pub fn run(self, output: Output) -> Result<()> {
        let key = Key::parse(&files::text(&self.key, files::read_secret(&self.key)?)?)
            .with_context(|| self.key.display().to_string())?;
        if let Some(out) = &self.out {
            ensure!(!out.exists(), "{} already exists", out.display());
        }
        let auditor = self.against.read()?;
        let mut receiver = Receiver::new(&key);
        let mut blank = 0;
        for codes in read_all(&self.files()?) {
            let codes = codes
                .inspect_err(|error| note(format_args!("warning: {error:#}")))
                .unwrap_or_default();
            blank += u64::from(codes.is_empty());
            codes.iter().for_each(|code| receiver.add(code));
        }
        let Skipped { foreign, sealed, repeated } = receiver.skipped;
        let skipped = format!(
            "Skipped: {blank} files with no readable code, {foreign} other codes, {sealed} frames that are changed or for \
             another key, {repeated} repeats."
        );
        let tally = json!({ "unreadable": blank, "foreign": foreign, "sealed": sealed, "repeated": repeated });

        // Anyone who has seen the challenge can add transfers, and only a true one passes.
        let mut first_failure = None;
        for transfer in receiver.transfers() {
            let frames = transfer.frames();
            match rebuild(transfer, &auditor, &key) {
                Ok((payload, Report { mut fields, mut lines })) => {
                    if let Some(out) = &self.out {
                        let mut export = Vec::new();
                        payload.unpack(&mut export)?;
                        files::write_secret(out, export)?;
                    }
                    fields["frames"] = frames.into();
                    fields["skipped"] = tally;
                    lines.push(format!("Rebuilt the export from {frames} frames. {skipped}"));
                    return output.report(fields, lines.join("\n"));
                }
                Err(error) => _ = first_failure.get_or_insert(error),
            }
        }
        let none = || Failure::new(Status::Refused, "there is no frame for this key").into();
        let mut error = first_failure.unwrap_or_else(none);
        if let Some(failure) = error.downcast_mut::<Failure>() {
            failure.message += &format!("\n  {skipped}");
            failure.fields["skipped"] = tally;
        }
        Err(error)
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut all = Vec::new();
        for path in &self.pictures {
            if !fs::metadata(path).with_context(|| unreadable(path))?.is_dir() {
                all.push(path.clone());
                continue;
            }
            for entry in fs::read_dir(path).with_context(|| unreadable(path))? {
                all.extend(Some(entry?.path()).filter(|path| path.is_file()));
            }
        }
        Ok(all)
    }
}

fn rebuild(transfer: Transfer, auditor: &Auditor<'_>, key: &Key) -> Result<(Payload, Report)> {
    let frames = transfer.frames();
    let needed = transfer.needed();
    let Some(payload) = transfer.rebuild() else {
        let more = needed.saturating_sub(frames).max(1);
        let message = format!(
            "too few frames: there are {frames}, and it takes at least {more} more\n  help: any others will do"
        );
        bail!(
            Failure::new(Status::Refused, message)
                .with(json!({ "frames": frames, "needed": frames + more }))
        );
    };
    // Until it has passed, the export is anyone's and may be huge, so it is checked as it is unpacked.
    let (reader, writer) = io::pipe()?;
    let (report, unpacked) = std::thread::scope(|scope| {
        let unpacking = scope.spawn(|| payload.unpack(BufWriter::new(writer)));
        let mut export = BufReader::new(reader);
        let report = auditor.check("the scanned export", &mut export, Some(key.challenge()));
        let has_ended = export.fill_buf().is_ok_and(<[u8]>::is_empty);
        drop(export);
        let unpacked = unpacking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        // If the check stopped first, that is all that went wrong with the unpacking.
        (report, if has_ended { unpacked } else { Ok(()) })
    });
    if let Err(error) = unpacked {
        let message = format!("the frames do not hold an export: {error}");
        bail!(Failure::new(Status::Refused, message).with(json!({ "intact": false })));
    }
    Ok((payload, report?))
}

/// The codes in each file, read on every core.
fn read_all(paths: &[PathBuf]) -> Vec<Result<Vec<String>>> {
    let read = |path: &Path| {
        anchorite_airgap::codes(&files::read(path, PICTURE_BYTES)?)
            .with_context(|| unreadable(path))
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    std::thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(threads).max(1));
        let workers = shares
            .map(|share| scope.spawn(move || Vec::from_iter(share.iter().map(|path| read(path)))));
        let join = |worker: std::thread::ScopedJoinHandle<'_, _>| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        Vec::from_iter(workers).into_iter().flat_map(join).collect()
    })
}

fn size_for_terminal(asked: Option<Size>) -> Result<Size> {
    let (columns, rows) = crate::terminal::for_drawing()?;
    let size =
        asked.map_or(Size::fitting(columns, rows), |size| size.fits(columns, rows).then_some(size));
    size.with_context(|| {
        let (needed_columns, needed_rows) = asked.unwrap_or(Size::SMALLEST).in_terminal();
        format!(
            "a frame needs {needed_columns} columns and {needed_rows} rows, and this terminal has {columns} and {rows}\n  \
             help: make its font smaller, or write files with --out"
        )
    })
}
