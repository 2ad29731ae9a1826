//! Decides who a peer is, from its proof and the broker's own folder. Storage is never touched for a peer that has not passed.

use std::sync::Arc;

use anchorite_audit::link::{self, Greeting, Hello, Identity, Purpose, Reading};
use anchorite_measurement::evidence;
use anchorite_measurement::pins::{PinnedClaims, Pins, Release};
use anchorite_wire::Time;
use anchorite_wire::attestation::{Binding, Role};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{Secret, same_secret};
use anchorite_wire::policy::Tee;

use super::instance::Instance;
use super::recheck::Running;
use super::{Admits, Broker};
use crate::home::Registration;
use crate::log::{Candidate, check_generation};
use crate::{Error, Pinned, Result, StateKeys};

/// A peer that has proved who it is.
pub struct Guest {
    pub instance: Arc<Instance>,
    pub keys: StateKeys,
    pub job: Job,
}

/// What an admitted guest has connected for.
pub enum Job {
    Boot { new_boot: NewBoot, retains: bool },
    Resume(Running),
    Read { guest: Running, reading: Reading },
    Snapshot(Running),
    Attest(Running),
}

/// A guest whose evidence has passed, and that has no epoch yet.
pub struct NewBoot {
    pub candidate: Candidate,
    pub identity: Identity,
    /// The pins that it passed. A test boot has none.
    pub pins: Option<Arc<Pins>>,
    pub collateral: Vec<u8>,
}

impl Broker {
    pub(super) async fn admit(&self, greeting: &Greeting, hello: Hello) -> Result<Guest> {
        let Hello { binding, identity, purpose, .. } = hello;
        let binding = binding.by(&binding.statement.audit_key).filter(|binding| {
            let is_evidence_its_own = match purpose {
                Purpose::Boot { .. } => identity.binding == **binding,
                _ => {
                    (identity.binding.role, identity.binding.audit_key, &identity.binding.instance)
                        == (binding.role, binding.audit_key, &binding.instance)
                }
            };
            is_evidence_its_own
                && (binding.role, binding.nonce, binding.exporter)
                    == (Role::BrokerClient, greeting.nonce, greeting.exporter)
        });
        let binding = binding.ok_or_else(|| refuse("its proof is not for this connection"))?;
        let registration = match (self.registration(&binding.instance), &purpose) {
            (registration, Purpose::Boot { .. }) => registration?,
            // A restore from an older backup may lack the instance, or its project, until its owner adds that.
            (Err(Error::Refused(reason)), _) => return Err(Error::Later(reason)),
            (registration, _) => registration?,
        };
        registration.check_served(&binding.instance)?;
        let instance = self.instance(&binding.instance)?;
        let job = match purpose {
            Purpose::Boot { token_proof, retains } => {
                let new_boot =
                    self.new_boot(&instance, &registration, identity, token_proof).await?;
                Job::Boot { new_boot, retains }
            }
            Purpose::Resume { epoch } => {
                Job::Resume(self.running(&instance, epoch, identity).await?)
            }
            Purpose::Read { epoch, reading } => {
                Job::Read { guest: self.running(&instance, epoch, identity).await?, reading }
            }
            Purpose::Attest { epoch } => {
                Job::Attest(self.running(&instance, epoch, identity).await?)
            }
            Purpose::Snapshot { epoch } => {
                Job::Snapshot(self.running(&instance, epoch, identity).await?)
            }
        };
        let keys = self.home.state_keys(instance.name(), &registration);
        Ok(Guest { instance, keys, job })
    }

    /// Fails if no VM could boot as `instance`.
    pub(super) fn ready(&self, instance: &Instance) -> Result<()> {
        self.registration(instance.name())?.check_served(instance.name())?;
        self.home.watermark(instance.name())?;
        instance.pins.iter().try_for_each(|pins| pins.current().map(drop))
    }

    /// The instance's registration, if the owner has finished setting it up.
    pub(super) fn registration(&self, name: &str) -> Result<Registration> {
        let registration = self.home.registration(name)?;
        if let Admits::Pinned(_) = self.admits {
            registration.project(name)?;
        }
        Ok(registration)
    }

    async fn new_boot(
        &self,
        instance: &Instance,
        registration: &Registration,
        identity: Identity,
        token_proof: Option<Digest>,
    ) -> Result<NewBoot> {
        let (pins, release, collateral) = if let Admits::TestBoot(token) = &self.admits {
            check_test_boot(token, &identity, token_proof)?;
            (None, None, Vec::new())
        } else {
            let pins = pins_of(instance)?;
            let (release, collateral) = verify_identity(instance, &pins, &identity, None).await?;
            (Some(pins), Some(release), collateral)
        };
        let audit_key = identity.binding.audit_key;
        let generation = identity.claims.generation;
        check_generation(generation, registration.least_generation)?;
        self.secrets.current()?;
        let candidate = Candidate { audit_key, generation, release };
        Ok(NewBoot { candidate, identity, pins, collateral })
    }

    /// The boot that has `identity`, if it is the newest and may still run.
    async fn running(
        &self,
        instance: &Instance,
        epoch: u64,
        identity: Identity,
    ) -> Result<Running> {
        let admitted = self.home.newest(instance.name(), epoch, &identity.binding.audit_key)?;
        let guest = Running::new(admitted, identity);
        self.recheck(instance, &guest).await?;
        Ok(guest)
    }
}

pub fn pins_of(instance: &Instance) -> Result<Arc<Pins>> {
    instance.pins.as_ref().ok_or_else(no_test_boot)?.current()
}

/// Like [`verify`], and holds what the guest says of its policy to its release's pin. Evidence alone would not
/// do: whoever can run code under a pinned measurement can get evidence for any claim.
pub async fn verify_identity(
    instance: &Instance,
    pins: &Pins,
    identity: &Identity,
    admitted: Option<Time>,
) -> Result<(Pinned, Vec<u8>)> {
    let Identity { claims, kind, evidence, binding } = identity;
    let (release, collateral) = verify(instance, pins, binding, *kind, evidence, admitted).await?;
    match &release.claims {
        Some(pinned) if *pinned == PinnedClaims::of(claims) => {
            Ok((Pinned::of(&release), collateral))
        }
        Some(_) => {
            Err(refuse("it claims another project, generation or secrets than its release's pin"))
        }
        None => Err(refuse(
            "its release was pinned without its project; measure it again with the broker's release of Anchorite",
        )),
    }
}

/// Checks hardware evidence, and returns its release and the collateral that the check needed. A boot
/// that is checked again gives the time when it was `admitted`.
pub async fn verify(
    instance: &Instance,
    pins: &Pins,
    binding: &Binding,
    kind: Tee,
    evidence: &[u8],
    admitted: Option<Time>,
) -> Result<(Release, Vec<u8>)> {
    if kind == Tee::None {
        return Err(no_test_boot());
    }
    pins.caveat().inspect(|caveat| instance.say(format_args!("warning: {caveat}")));
    let verdict = match admitted {
        Some(time) => evidence::verify_again(pins, kind, evidence, binding, time).await,
        None => evidence::verify(pins, kind, evidence, binding).await,
    };
    match verdict {
        Ok(accepted) => Ok((accepted.release.ok_or_else(no_test_boot)?, accepted.collateral)),
        Err(refused) if refused.unreachable => Err(Error::Later(refused.to_string())),
        Err(refused) => Err(Error::Refused(refused.to_string())),
    }
}

fn check_test_boot(token: &Secret, identity: &Identity, proof: Option<Digest>) -> Result<()> {
    let expected = link::token_proof(token, &identity.binding);
    if identity.kind != Tee::None || !proof.is_some_and(|proof| same_secret(&proof.0, &expected.0))
    {
        return Err(refuse("it is not the test boot that this broker was started for"));
    }
    Ok(())
}

fn no_test_boot() -> Error {
    refuse("a test boot gets nothing from this broker")
}

fn refuse(reason: &str) -> Error {
    Error::Refused(reason.into())
}
