//! How requirements are read from a command line or a pins file.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use anchorite_wire::text::quoted;
use serde::{Deserialize, Deserializer, de};

/// Why text on a command line or in a pins file does not name a requirement.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("{} is none of {}", quoted(.text), .names.join(", "))]
    UnknownName { text: String, names: Vec<String> },
    #[error("{} is not NAME=NUMBER", quoted(.0))]
    NotAPair(String),
    #[error("{} is given twice", quoted(.0))]
    Repeated(String),
    #[error("{} is not the CPUID of a chip with SEV-SNP, such as 00a10f11", quoted(.0))]
    Cpuid(String),
    #[error("a chip id is 16, 32 or 128 hexadecimal digits, not all zero")]
    ChipId,
}

/// In a file, these are spelt as they are on the command line.
macro_rules! stored_as_text {
    ($($kind:ty),*) => {$(
        impl TryFrom<String> for $kind {
            type Error = ParseError;

            fn try_from(text: String) -> Result<Self, ParseError> {
                text.parse()
            }
        }

        impl From<$kind> for String {
            fn from(value: $kind) -> String {
                value.to_string()
            }
        }
    )*};
}
pub(super) use stored_as_text;

/// A map that kept only the last of two entries could drop the stricter.
pub(super) fn without_repeats<'de, D, K, V>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Copy + Ord + fmt::Display,
    V: Deserialize<'de>,
{
    struct Entries<K, V>(PhantomData<(K, V)>);

    impl<'de, K, V> de::Visitor<'de> for Entries<K, V>
    where
        K: Deserialize<'de> + Copy + Ord + fmt::Display,
        V: Deserialize<'de>,
    {
        type Value = BTreeMap<K, V>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            while let Some((key, value)) = entries.next_entry::<K, V>()? {
                if map.insert(key, value).is_some() {
                    return Err(de::Error::custom(format!("{key} is given twice")));
                }
            }
            Ok(map)
        }
    }

    deserializer.deserialize_map(Entries(PhantomData))
}

pub(super) fn one_of<T: fmt::Display + Copy>(
    text: &str,
    all: impl AsRef<[T]>,
) -> Result<T, ParseError> {
    let all = all.as_ref();
    let names = Vec::from_iter(all.iter().map(T::to_string));
    let found = all.iter().find(|it| it.to_string().eq_ignore_ascii_case(text.trim()));
    found.copied().ok_or_else(|| ParseError::UnknownName { text: text.into(), names })
}
