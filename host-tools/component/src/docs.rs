//! Looks up WIT's doc comments in a component's `package-docs` sections.

use serde_json::Value;

use crate::outline::FunctionPath;

/// The JSON of each section.
#[derive(Default)]
pub(crate) struct Docs(Vec<Value>);

impl Docs {
    /// A section is a version and then JSON. One that is not understood only costs descriptions.
    pub(crate) fn add(&mut self, section: &[u8]) {
        if let [0 | 1, json @ ..] = section {
            self.0.extend(serde_json::from_slice::<Value>(json).ok());
        }
    }

    /// The comment on an exported function.
    pub(crate) fn function(&self, path: FunctionPath) -> Option<String> {
        let scopes = self.scopes(path);
        let mut lists = ["func_exports", "funcs"].into_iter();
        lists.find_map(|list| scopes.iter().find_map(|scope| comment(&scope[list][path.function])))
    }

    /// The entry for a type, whose name is `path.function`. Its `items` are fields or cases.
    pub(crate) fn of_type(&self, path: FunctionPath) -> Option<&Value> {
        self.scopes(path).into_iter().find_map(|scope| scope["types"].get(path.function))
    }

    /// The worlds or interfaces in which an item could be described.
    fn scopes(&self, path: FunctionPath) -> Vec<&Value> {
        let worlds = self.0.iter().filter_map(|package| package["worlds"].as_object());
        let worlds = worlds.flat_map(|worlds| worlds.values());
        if path.interface.is_none() {
            return worlds.collect();
        }
        let name = path.short_interface();
        let inline =
            worlds.flat_map(|it| [&it["interface_exports"][name], &it["interfaces"][name]]);
        self.0.iter().map(|package| &package["interfaces"][name]).chain(inline).collect()
    }
}

/// The text of an entry, which is a string or has one under `docs`.
pub(crate) fn comment(entry: &Value) -> Option<String> {
    let text = entry.as_str().or(entry["docs"].as_str())?;
    let lines = Vec::from_iter(text.trim().lines().map(str::trim_end));
    (!lines.is_empty()).then(|| lines.join("\n"))
}
