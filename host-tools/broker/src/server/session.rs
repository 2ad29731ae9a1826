//! One connection of an admitted guest, on its own thread: hands it its state, and acknowledges what is durable.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anchorite_audit::link::{
    self, Ack, Complete, FRAME_BYTES, Identity, LogRequest, Notice, Reading, Stored, Upload,
    Welcome,
};
use anchorite_audit::retained::Annex;
use anchorite_machine::cancel_on;
use anchorite_wire::Time;
use anchorite_wire::lease::{self, Lease};
use anchorite_wire::policy::{Endpoint, Tee};
use anchorite_wire::secrets::Grant;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _};
use tokio::sync::watch;
use tokio::time::timeout;

use super::admission::{Guest, Job, NewBoot};
use super::grants::Grants;
use super::instance::Instance;
use super::recheck::Running;
use super::succession::check_succession;
use super::{Broker, Link, close_with, describe, lock};
use crate::attest::{attest, caveat};
use crate::log::{Log, StoredGroup, StoredSnapshot, Summary};
use crate::retention::ErasableKeys;
use crate::{Admitted, Error, Result, StateKeys, now};

/// How long a guest may take over one frame.
const TIMEOUT: Duration = Duration::from_secs(120);
/// How often an idle guest is checked again, and the log's mark is flushed.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a guest gets a new lease.
const RENEWAL: Duration = Duration::from_millis(lease::TERM / 6);
/// The most requests under one flush.
const BATCH: usize = 16;
/// Frames are sent once they come to this much.
const SEND_BYTES: usize = 64 << 10;

pub struct Session<'a> {
    broker: &'a Broker,
    instance: &'a Instance,
    keys: StateKeys,
    link: Link,
    unsent: Vec<u8>,
    grants: Grants,
    /// Whether the guest has its state, and so has something to lose.
    is_running: bool,
}

impl Session<'_> {
    pub async fn run(broker: &Broker, link: Link, guest: Guest) -> io::Result<()> {
        let Guest { instance, keys, job } = guest;
        let mut session = Session {
            broker,
            instance: &instance,
            keys,
            link,
            unsent: Vec::new(),
            grants: Grants::default(),
            is_running: false,
        };
        let ended = match job {
            Job::Boot { new_boot, retains } => session.boot(new_boot, retains).await,
            Job::Resume(guest) => session.resume(&guest).await,
            Job::Read { guest, reading } => session.read(&guest.admitted, reading).await,
            Job::Attest(guest) => session.attest(&guest).await,
            Job::Snapshot(guest) => session.snapshot(&guest.admitted).await,
        };
        let error = match ended {
            Ok(()) => return timeout(TIMEOUT, session.link.shutdown()).await?,
            Err(Error::Link(error)) => return Err(error),
            Err(error) => error,
        };
        instance.say(describe(&error));
        timeout(TIMEOUT, close_with(&mut session.link, &error, !session.is_running)).await?
    }

    async fn boot(&mut self, new_boot: NewBoot, retains: bool) -> Result<()> {
        let instance = self.instance;
        let (admitted, summary, takeover) = self.with_log(|log| {
            if retains {
                log.keys.check_usable()?;
            }
            let least_epoch =
                self.check_before_fencing(&new_boot, log.summary().admitted.as_ref())?;
            let admitted = log.begin_epoch(new_boot.candidate, least_epoch)?;
            Ok((admitted, log.summary().clone(), self.take_over()))
        })?;
        if let Some(release) = admitted.release {
            let epoch = admitted.boot.epoch;
            let image = release.image;
            let generation = admitted.generation;
            instance.say(format_args!("epoch {epoch} is {image}, of generation {generation}"));
        }
        let NewBoot { identity, pins, collateral, .. } = new_boot;
        let guest = Running::new(admitted, identity);
        if let Some(pins) = pins {
            guest.note_passed(instance, pins);
        }
        self.broker.recheck(instance, &guest).await?;

        let is_good = |kept: &StoredSnapshot| !lock(&instance.bad_snapshots).contains(&kept.id);
        let kept = summary.snapshots.iter().copied().find(is_good);
        let (segment, first) =
            kept.map_or((0, 0), |kept| (kept.segment, kept.snapshot.head.groups));
        let groups = instance.store.groups(segment, summary.mark);
        let mut groups = groups.filter(|it| !it.as_ref().is_ok_and(|it| it.group.number < first));
        // The boot that took a snapshot also sealed the group after it.
        let first_group = groups.next().transpose()?;
        let snapshot = kept
            .zip(first_group.as_ref())
            .map(|(kept, first)| (self.keys.of_group(&first.group), kept.snapshot));

        let welcome = self.welcome(&guest, &summary)?;
        self.queue(Welcome { snapshot, collateral, ..welcome }).await?;
        let mut erasable = self.erasable_keys()?;
        if let Some(kept) = kept {
            self.send_snapshot(kept, &mut erasable).await?;
        }
        for stored in first_group.map(Ok).into_iter().chain(groups) {
            let StoredGroup { group, annex } = stored?;
            self.queue((self.keys.of_group(&group), group, erasable.changes(annex)?)).await?;
        }
        // This copy would outlive the destruction of its keys.
        drop(erasable);
        self.keep_log(&guest, takeover).await
    }

    /// The last checks before `new_boot` fences the `last` boot, made while no command can change their
    /// outcome. Returns the least epoch that it may have.
    fn check_before_fencing(&self, new_boot: &NewBoot, last: Option<&Admitted>) -> Result<u64> {
        let name = self.instance.name();
        self.broker.home.amend(name, |registration| {
            registration.check_served(name)?;
            if let Some(pins) = &new_boot.pins {
                registration.check_project(name, &new_boot.identity.claims)?;
                check_succession(registration, pins, last, &new_boot.candidate)?;
            }
            Ok(registration.least_epoch.max(registration.ended_below))
        })
    }

    async fn send_snapshot(&mut self, kept: StoredSnapshot, keys: &mut ErasableKeys) -> Result<()> {
        for parts in self.instance.store.parts(kept, keys) {
            // Unless it has been erased, the log holds all that a snapshot does, so the next attempt uses that.
            if let Err(error @ Error::Damaged(_)) = parts {
                lock(&self.instance.bad_snapshots).insert(kept.id);
                return Err(Error::Later(format!(
                    "{error}; the boot will start from an earlier place"
                )));
            }
            for part in parts? {
                self.queue(part).await?;
            }
        }
        Ok(())
    }

    async fn resume(&mut self, guest: &Running) -> Result<()> {
        self.is_running = true;
        let (summary, takeover) = self.with_log(|log| {
            log.check_newest(&guest.admitted.boot)?;
            Ok((log.summary().clone(), self.take_over()))
        })?;
        let welcome = self.welcome(guest, &summary)?;
        self.queue(welcome).await?;
        self.keep_log(guest, takeover).await
    }

    async fn keep_log(&mut self, guest: &Running, takeover: watch::Receiver<()>) -> Result<()> {
        self.is_running = true;
        self.flush().await?;
        let ended = self.acknowledge(guest, takeover).await;
        if let Err(Error::Link(_) | Error::Refused(_)) = ended {
            self.with_log(Log::flush_mark)?;
        }
        ended
    }

    async fn acknowledge(
        &mut self,
        guest: &Running,
        mut takeover: watch::Receiver<()>,
    ) -> Result<()> {
        let mut last_flush = Instant::now();
        let mut leased = None::<Instant>;
        let mut revocations = Arc::default();
        loop {
            let arrived =
                cancel_on(takeover.changed(), timeout(CHECK_INTERVAL, self.link.fill_buf())).await;
            let is_replaced = arrived.is_none();
            let mut has_more = matches!(arrived, Some(Ok(_)));
            let mut groups = Vec::new();
            let mut requests = 0;
            let mut bytes = 0;
            while has_more && requests < BATCH && bytes < FRAME_BYTES {
                match self.receive().await? {
                    LogRequest::Append(group, annex) => {
                        bytes += group.bytes() + annex.as_ref().map_or(0, Annex::bytes);
                        groups.push((*group, annex));
                        requests += 1;
                    }
                    LogRequest::Tick => requests += 1,
                    LogRequest::TokenRefused { secret, token } => {
                        self.broker.note_refused_token(guest, secret, token)?;
                        break;
                    }
                }
                let waiting = cancel_on(async {}, self.link.fill_buf()).await;
                has_more = waiting.is_some_and(|read| read.is_ok_and(|bytes| !bytes.is_empty()));
            }
            // The time is taken first: the checks that follow show that the guest still served then.
            let time = now();
            if let Err(error) = self.broker.recheck(self.instance, guest).await {
                self.with_log(Log::flush_mark)?;
                return Err(error);
            }
            self.with_log(|log| log.append(&guest.admitted.boot, groups))?;
            if is_replaced {
                return Ok(());
            }
            // Only the first lease goes ahead of an acknowledgement.
            if leased.is_none() {
                leased = Some(self.lease(guest, time).await?);
            }
            let told = std::mem::replace(&mut revocations, self.instance.revocations.current()?);
            if !Arc::ptr_eq(&told, &revocations) && told != revocations {
                self.queue(Notice::Revocations((*revocations).clone())).await?;
            }
            let grant = self.new_grant(guest)?;
            if requests > 0 || grant.is_some() {
                self.queue(Notice::Ack(Ack { requests, time: now(), grant })).await?;
            }
            self.flush().await?;
            if leased.is_some_and(|leased| leased.elapsed() >= RENEWAL) {
                leased = Some(self.lease(guest, time).await?);
            }
            if last_flush.elapsed() >= CHECK_INTERVAL {
                last_flush = Instant::now();
                self.with_log(|log| log.keys.expire())?;
                self.with_log(Log::flush_mark)?;
            }
        }
    }

    /// Vouches that the guest still served at `time`, and returns when that was sent.
    async fn lease(&mut self, guest: &Running, time: Time) -> Result<Instant> {
        // A write would reveal another broker, but an idle guest causes none.
        self.with_log(|log| log.check_sole_writer())?;
        let lease = self.broker.home.key().sign(Lease::new(&guest.admitted.boot, time));
        self.queue(Notice::Lease(lease)).await?;
        self.flush().await?;
        Ok(Instant::now())
    }

    async fn read(&mut self, guest: &Admitted, reading: Reading) -> Result<()> {
        let from = match reading {
            Reading { from, bookmark: true, .. } => self.send_bookmark(guest, from).await?,
            Reading { from, .. } => from,
        };
        // The time is taken first: everything acknowledged by then is in the summary.
        let time = now();
        let mark = self.summary(guest)?.mark;
        let store = &self.instance.store;
        let segments = if from == 0 { 0..0 } else { 0..mark.segments() };
        let segment = store.find(segments, |head| head.checkpoint.size <= from)?;
        let mut erasable = self.erasable_keys()?;
        for stored in store.groups(segment, mark) {
            let StoredGroup { group, annex } = stored?;
            if from == 0 || group.checkpoint.size > from {
                let key = self.keys.of_group(&group);
                let retained = erasable.retained(annex)?;
                let retained =
                    if reading.contents { retained } else { retained.without_contents() };
                self.queue(Stored::Group(key, Box::new(group), retained)).await?;
            }
        }
        let instance = store.instance.clone();
        let end = mark.head.checkpoint;
        let complete = Complete { instance, size: end.size, root: end.root, time };
        self.queue(Stored::End(self.broker.home.key().sign(complete))).await?;
        self.flush().await
    }

    /// Sends a bookmark for at most that many `records`, and returns how many it stands for.
    async fn send_bookmark(&mut self, guest: &Admitted, records: u64) -> Result<u64> {
        self.summary(guest)?;
        let (home, name) = (&self.broker.home, self.instance.name());
        let bookmark = match records {
            0 => None,
            _ => home.bookmark(name, &home.read(name)?, records)?,
        };
        self.queue(&bookmark).await?;
        Ok(bookmark.map_or(0, |bookmark| bookmark.head.checkpoint.size))
    }

    async fn snapshot(&mut self, guest: &Admitted) -> Result<()> {
        let store = &self.instance.store;
        let mut upload = store.upload()?;
        let mut era = None;
        let kept = loop {
            match self.receive().await? {
                Upload::Era(its_era) => {
                    upload.make_erasable(*era.insert(its_era), self.erasable_keys()?)
                }
                Upload::Part(part) => upload.add(part)?,
                Upload::Done(snapshot) => break upload.finish(snapshot, &self.summary(guest)?)?,
            }
        };
        let summary = self.with_log(|log| {
            log.check_newest(&guest.boot)?;
            log.add_snapshot(kept, era)?;
            Ok(log.summary().clone())
        })?;
        self.queue(()).await?;
        self.flush().await?;
        store.prune(&summary)?;
        // An export that needs these makes them itself, and reports what is wrong with the log.
        _ = self.broker.home.extend_bookmarks(self.instance.name());
        Ok(())
    }

    /// Gives the guest an outside server's TLS key, or the reason for none.
    async fn attest(&mut self, guest: &Running) -> Result<()> {
        let endpoint: Endpoint = self.receive().await?;
        let Identity { claims, kind, .. } = &guest.identity;
        // A guest that has been broken into must not choose where the broker connects.
        let is_in_image = claims.attested.contains(&endpoint.hash());
        let demand = endpoint.attested.as_ref().filter(|_| is_in_image).ok_or_else(|| {
            Error::Refused("it asks about a server that its image does not pin".into())
        })?;
        caveat(demand)
            .inspect(|it| self.instance.say(format_args!("warning: of {endpoint}: {it}")));
        // A guest hangs up when the call is cancelled. If the work went on, an agent could fill the
        // instance's sessions with it, and leave none for the log.
        let work = attest(&endpoint, demand, *kind == Tee::None);
        let Some(answer) = cancel_on(self.link.fill_buf(), work).await else { return Ok(()) };
        if let Err(refusal) = &answer {
            self.instance.say(format_args!("{endpoint} is not attested: {refusal}"));
        }
        self.queue(answer.map(|attested| attested.key).map_err(|refusal| refusal.reason)).await?;
        self.flush().await
    }

    fn welcome(&mut self, guest: &Running, summary: &Summary) -> Result<Welcome> {
        let boot = &guest.admitted.boot;
        Ok(Welcome {
            boot: self.broker.home.key().sign(boot.clone()),
            state_key: self.keys.of_boot(&boot.audit_key),
            head: summary.mark.head,
            snapshot: None,
            collateral: Vec::new(),
            grant: self.new_grant(guest)?.unwrap_or_default(),
        })
    }

    /// A new grant of secrets, or None while the guest's last one will do.
    fn new_grant(&mut self, guest: &Running) -> Result<Option<Grant>> {
        let secrets = self.broker.secrets.current()?;
        let Running { admitted, identity, .. } = guest;
        let issuer = &self.broker.issuer;
        Ok(self.grants.next(issuer, admitted, identity.kind, &identity.claims, secrets, now()))
    }

    /// Makes the connection that had the log before this one let go of it.
    fn take_over(&self) -> watch::Receiver<()> {
        self.instance.takeover.send_replace(());
        self.instance.takeover.subscribe()
    }

    fn erasable_keys(&self) -> Result<ErasableKeys> {
        self.broker.home.erasable_keys(self.instance.name())
    }

    fn summary(&self, guest: &Admitted) -> Result<Summary> {
        self.with_log(|log| log.check_newest(&guest.boot).map(|()| log.summary().clone()))
    }

    fn with_log<T>(&self, work: impl FnOnce(&mut Log) -> Result<T>) -> Result<T> {
        self.instance.with_log(&self.broker.home, work)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        timeout(TIMEOUT, link::receive(&mut self.link, FRAME_BYTES)).await?
    }

    async fn queue(&mut self, message: impl Serialize) -> Result<()> {
        self.unsent.extend(link::frame(&Ok::<_, String>(message)));
        if self.unsent.len() >= SEND_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let link = &mut self.link;
        let unsent = std::mem::take(&mut self.unsent);
        let send = async {
            link.write_all(&unsent).await?;
            link.flush().await
        };
        Ok(timeout(TIMEOUT, send).await.map_err(io::Error::from)??)
    }
}
