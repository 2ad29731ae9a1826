//! Reads untrusted JSON without copying much of it.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer as _};
use serde_json::value::RawValue;

/// Why a text is not the object that was wanted.
#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    /// The text does not begin as an object does.
    #[error("expected an object")]
    NotAnObject,
    /// The text is not JSON, or a member has the wrong type.
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
}

/// Reads a JSON object. Serde alone would also fill a structure from an array.
///
/// Serde's error for a string in the wrong place quotes all of it, at up to six times its length. So
/// each field of `T` that is not a string should be a [`RawValue`].
pub fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, ObjectError> {
    if !text.starts_with('{') {
        return Err(ObjectError::NotAnObject);
    }
    Ok(serde_json::from_str(text)?)
}

/// Whether a member is present and is `true`.
pub fn is_true(member: Option<&RawValue>) -> bool {
    member.is_some_and(|value| value.get() == "true")
}

/// Shows `visit` the JSON of each item of an array, however many it has. Returns whether it is one.
pub fn for_each_item(array: &str, visit: &mut dyn FnMut(&str)) -> bool {
    struct Items<'v>(&'v mut dyn FnMut(&str));

    impl<'a> Visitor<'a> for Items<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
            while let Some(item) = items.next_element::<&RawValue>()? {
                self.0(item.get());
            }
            Ok(())
        }
    }

    array.starts_with('[')
        && serde_json::Deserializer::from_str(array).deserialize_seq(Items(visit)).is_ok()
}

/// The JSON of one member, if `object` is an object that has it.
pub(crate) fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    struct Member<'n>(&'n str);

    impl<'a> Visitor<'a> for Member<'_> {
        type Value = Option<&'a str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Self::Value, A::Error> {
            let mut found = None;
            while let Some((name, value)) = members.next_entry::<String, &'a RawValue>()? {
                found = found.or((name == self.0).then(|| value.get()));
            }
            Ok(found)
        }
    }

    let object = Some(object.trim_start()).filter(|object| object.starts_with('{'))?;
    serde_json::Deserializer::from_str(object).deserialize_map(Member(name)).ok()?
}
