//! Measures the guest beside its peers, and every feature through its interface. Every reply is checked.
//!
//! With arguments, it runs only the sections that they name.

mod audit;
mod features;
mod figures;
mod languages;
mod linux;
mod load;
mod peers;
mod scale;
mod waiting;

const SECTIONS: [(&str, fn()); 12] = [
    ("guest", peers::guest),
    ("native", peers::native),
    ("start", peers::start),
    ("calls", features::calls),
    ("commands", features::commands),
    ("model", features::model),
    ("scale", scale::sizes),
    ("waiting", waiting::beside_slow_calls),
    ("languages", languages::compare),
    ("ram", scale::least_ram),
    ("audit", audit::commands),
    ("long", scale::long_run),
];

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    let names = SECTIONS.map(|(name, _)| name);
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
    for (name, section) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            let seconds = figures::milliseconds(section) / 1000.0;
            eprintln!("{name} took {seconds:.0} s");
        }
    }
}
