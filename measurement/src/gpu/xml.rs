//! Reads XML strictly by name and namespace, and gives parts of it in canonical form (C14N 1.1).

use bergshamra_c14n::{C14nMode, canonicalize_doc};
use bergshamra_xml::uppsala::Parser;
use bergshamra_xml::{Document, NodeId, NodeSet};

use crate::evidence::FormatError;

/// Six times the size of a RIM of NVIDIA's.
const MAX_BYTES: usize = 128 << 10;
const MAX_DEPTH: u32 = 16;
/// How often each of these may occur: at least five times as often as in a RIM of NVIDIA's. The work
/// grows with their products, and comes before any signature can be checked.
const MAX_COUNTS: [(&str, &str, usize); 3] =
    [("xmlns", "namespaces", 32), ("<", "tags", 1024), ("=", "attributes", 4096)];

pub struct Xml<'a>(Document<'a>);

#[derive(Clone, Copy)]
pub struct Element<'a> {
    document: &'a Document<'a>,
    id: NodeId,
}

impl<'a> Xml<'a> {
    /// Refuses a document type, whose entities and defaults would change what the text says.
    pub fn parse(text: &'a str) -> Result<Self, FormatError> {
        if text.len() > MAX_BYTES {
            return Err(FormatError::TooLong(MAX_BYTES));
        }
        for (mark, what, most) in MAX_COUNTS {
            if text.matches(mark).count() > most {
                return Err(FormatError::TooMuchXml { what, most });
            }
        }
        let parser = Parser::new().with_forbid_dtd(true).with_max_depth(MAX_DEPTH);
        parser.parse(text).map(Self).map_err(|error| FormatError::Xml(error.to_string()))
    }

    /// The outermost element, which must have this name.
    pub fn top(&self, namespace: &str, name: &'static str) -> Result<Element<'_>, FormatError> {
        Element { document: &self.0, id: self.0.root() }.only(namespace, name)
    }

    /// The whole document but for one element.
    pub fn canonical_without(&self, left_out: Element<'_>) -> Result<String, FormatError> {
        let left_out = NodeSet::tree_with_comments(left_out.id, &self.0);
        canonical(&self.0, &NodeSet::all_without_comments(&self.0).subtract(&left_out))
    }
}

impl<'a> Element<'a> {
    /// Its children with this name.
    pub fn all(self, namespace: &str, name: &str) -> Vec<Self> {
        let children = self.document.child_elements_by_name_ns(self.id, namespace, name);
        children.into_iter().map(|id| Self { id, ..self }).collect()
    }

    /// Its one child with this name. Of two, another reader might take the other.
    pub fn only(self, namespace: &str, name: &'static str) -> Result<Self, FormatError> {
        match self.all(namespace, name)[..] {
            [one] => Ok(one),
            ref others => Err(FormatError::NotOneElement { name, found: others.len() }),
        }
    }

    pub fn attribute(self, namespace: Option<&str>, name: &str) -> Option<&'a str> {
        let mut attributes = self.document.element(self.id)?.attributes.iter();
        attributes.find(|it| it.name.matches(namespace, name)).map(|it| &*it.value)
    }

    pub fn text(self) -> String {
        self.document.text_content_deep(self.id)
    }

    pub fn canonical(self) -> Result<String, FormatError> {
        canonical(self.document, &NodeSet::tree_without_comments(self.id, self.document))
    }
}

fn canonical(document: &Document<'_>, nodes: &NodeSet) -> Result<String, FormatError> {
    let bytes = canonicalize_doc::<&str>(document, C14nMode::Inclusive11, Some(nodes), &[]);
    let bytes = bytes.map_err(|error| FormatError::Xml(error.to_string()))?;
    String::from_utf8(bytes).map_err(|error| FormatError::Xml(error.to_string()))
}
