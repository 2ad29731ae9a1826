//! The credentials that the broker gives to attested guests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anchorite_wire::Time;
use anchorite_wire::name::check_name;
use anchorite_wire::secrets::{AccessToken, CREDENTIAL_BYTES, Credential, GRANT_BYTES};
use anyhow::{anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::{Home, SECRETS, versioned};
use crate::Result;
use crate::oauth::Login;

#[derive(Default, Serialize, Deserialize)]
pub struct Secrets {
    all: Values,
    /// These take the place of any of the same name in `all`.
    instances: BTreeMap<String, Values>,
}

/// Which of a secret's values are meant.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Everywhere,
    /// The one for the instances that have none of their own.
    Shared,
    Instance(&'a str),
}

type Values = BTreeMap<String, Value>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
enum Value {
    /// Base64 in the file.
    Fixed(Credential),
    /// An object in the file.
    Login(Box<Login>),
}

impl Home {
    pub fn secrets(&self) -> Result<Secrets> {
        Secrets::read(&self.secrets_path())
    }

    /// With no `instance`, it is for those that have no value of their own. Returns those that keep theirs.
    pub fn set_secret(
        &self,
        instance: Option<&str>,
        name: &str,
        value: Credential,
    ) -> Result<Vec<String>> {
        if value.0.is_empty() {
            Err(anyhow!("the value is empty"))?;
        } else if value.0.len() > CREDENTIAL_BYTES {
            Err(anyhow!("a value is at most {CREDENTIAL_BYTES} bytes"))?;
        }
        self.set_value(instance, name, Value::Fixed(value))
    }

    /// Like [`Self::set_secret`], for a secret that is an OAuth login.
    pub fn set_login(
        &self,
        instance: Option<&str>,
        name: &str,
        login: Login,
    ) -> Result<Vec<String>> {
        self.set_value(instance, name, Value::Login(login.into()))
    }

    /// Returns the instances that keep a value of their own when the shared one goes.
    pub fn remove_secret(&self, scope: Scope<'_>, name: &str) -> Result<Vec<String>> {
        if let Scope::Instance(instance) = scope {
            self.registration(instance)?;
        }
        self.edit_secrets(|secrets| {
            let before = secrets.names().count();
            let whose = match scope {
                Scope::Everywhere => {
                    secrets.all.remove(name);
                    secrets.instances.values_mut().for_each(|values| _ = values.remove(name));
                    "any instance".into()
                }
                Scope::Shared => {
                    secrets.all.remove(name);
                    "all instances".into()
                }
                Scope::Instance(instance) => {
                    secrets.instances.get_mut(instance).and_then(|values| values.remove(name));
                    format!("\"{instance}\" alone")
                }
            };
            ensure!(secrets.names().count() < before, "there is no secret \"{name}\" for {whose}");
            Ok(if matches!(scope, Scope::Shared) { secrets.with_own(name) } else { Vec::new() })
        })
    }

    pub(crate) fn secrets_path(&self) -> PathBuf {
        self.folder.join(SECRETS)
    }

    fn set_value(&self, instance: Option<&str>, name: &str, value: Value) -> Result<Vec<String>> {
        instance.map(|instance| self.registration(instance)).transpose()?;
        self.edit_secrets(|secrets| {
            check_name("secret", name)?;
            let Some(instance) = instance else {
                secrets.all.insert(name.into(), value);
                return Ok(secrets.with_own(name));
            };
            secrets.instances.entry(instance.into()).or_default().insert(name.into(), value);
            Ok(Vec::new())
        })
    }

    pub(super) fn edit_secrets<T>(
        &self,
        edit: impl FnOnce(&mut Secrets) -> anyhow::Result<T>,
    ) -> Result<T> {
        let _editing = self.lock_for_editing()?;
        let mut secrets = self.secrets()?;
        let result = edit(&mut secrets)?;
        let bytes = |values: &Values| -> usize {
            values.iter().map(|(name, value)| name.len() + value.bytes()).sum()
        };
        if bytes(&secrets.all) + secrets.instances.values().map(bytes).max().unwrap_or(0)
            > GRANT_BYTES
        {
            Err(anyhow!("an instance's secrets may come to at most {GRANT_BYTES} bytes"))?;
        }
        versioned::write(&self.secrets_path(), &secrets)?;
        Ok(result)
    }
}

impl Secrets {
    /// Each name, with the one instance that it is for, if it is not for all.
    pub fn names(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let own = self.instances.iter().map(|(instance, values)| (Some(instance.as_str()), values));
        let scopes = [(None, &self.all)].into_iter().chain(own);
        scopes
            .flat_map(|(instance, values)| values.keys().map(move |name| (name.as_str(), instance)))
    }

    /// The login that is stored as `name`, for `instance` alone or else for all.
    pub fn login(&self, instance: Option<&str>, name: &str) -> Option<&Login> {
        match self.value(instance, name)? {
            Value::Login(login) => Some(login),
            Value::Fixed(_) => None,
        }
    }

    /// The login that `instance` is given as `name`, with the instance if it is that one's own.
    pub fn login_for<'a>(
        &self,
        instance: Option<&'a str>,
        name: &str,
    ) -> Option<(Option<&'a str>, &Login)> {
        let owner = instance.filter(|_| self.value(instance, name).is_some());
        Some((owner, self.login(owner, name)?))
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        versioned::read(path)
    }

    /// The instance's values for those of `names` that have a fixed one.
    pub(crate) fn of(
        &self,
        instance: &str,
        names: &BTreeSet<String>,
    ) -> BTreeMap<String, Credential> {
        let fixed =
            |name: &String| match self.value(Some(instance), name).or(self.value(None, name))? {
                Value::Fixed(value) => Some((name.clone(), value.clone())),
                Value::Login(_) => None,
            };
        names.iter().filter_map(fixed).collect()
    }

    /// What the instance is given at `time` for those of `names` that are logins.
    pub(crate) fn logins_of(
        &self,
        instance: &str,
        names: &BTreeSet<String>,
        time: Time,
    ) -> BTreeMap<String, AccessToken> {
        let given = |name: &String| {
            let (_, login) = self.login_for(Some(instance), name)?;
            Some((name.clone(), login.for_guest(time)))
        };
        names.iter().filter_map(given).collect()
    }

    pub(super) fn login_mut(&mut self, instance: Option<&str>, name: &str) -> Option<&mut Login> {
        let values = match instance {
            Some(instance) => self.instances.get_mut(instance)?,
            None => &mut self.all,
        };
        match values.get_mut(name)? {
            Value::Login(login) => Some(login),
            Value::Fixed(_) => None,
        }
    }

    fn value(&self, instance: Option<&str>, name: &str) -> Option<&Value> {
        instance.map_or(Some(&self.all), |instance| self.instances.get(instance))?.get(name)
    }

    fn with_own(&self, name: &str) -> Vec<String> {
        let own = self.instances.iter().filter(|(_, values)| values.contains_key(name));
        own.map(|(instance, _)| instance.clone()).collect()
    }
}

impl Value {
    /// The most that it adds to a grant. A login's next token may be of any allowed length.
    fn bytes(&self) -> usize {
        match self {
            Self::Fixed(value) => value.0.len(),
            Self::Login(_) => CREDENTIAL_BYTES,
        }
    }
}

impl TryFrom<serde_json::Value> for Value {
    /// A parser's own words could quote a secret.
    type Error = &'static str;

    fn try_from(json: serde_json::Value) -> Result<Self, Self::Error> {
        let Some(text) = json.as_str() else {
            return serde_json::from_value(json).map(Self::Login).map_err(|_| "a login is damaged");
        };
        let bytes = BASE64_STANDARD.decode(text).map_err(|_| "a value is not base64")?;
        Ok(Self::Fixed(Credential(bytes)))
    }
}

impl From<Value> for serde_json::Value {
    fn from(value: Value) -> Self {
        match value {
            Value::Fixed(value) => BASE64_STANDARD.encode(&value.0).into(),
            Value::Login(login) => serde_json::json!(login),
        }
    }
}
