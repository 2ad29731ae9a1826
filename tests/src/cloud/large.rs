//! Tools as large as interpreters, for tests of how a cloud starts a large boot file.

use std::fs;

use crate::Project;

/// Adds 55 MiB of noise to `echo` and to `post_note`, with the mark of a Linux kernel in it.
pub fn enlarge_tools(project: &Project) {
    const SIZE: usize = 55 << 20;
    for (seed, name) in [(1, "echo"), (2, "post_note")] {
        let path = format!("tools/{name}.wasm");
        let mut section = vec![0; SIZE];
        fastrand::Rng::with_seed(seed).fill(&mut section);
        section[..5].copy_from_slice(b"\x04HdrS");
        // A custom section has the id 0, and its size in groups of 7 bits.
        let group = |shift: usize| (SIZE >> shift).to_le_bytes()[0] & 0x7F;
        let header = [0, group(0) | 0x80, group(7) | 0x80, group(14) | 0x80, group(21)];
        let tool = fs::read(project.root.join(&path)).unwrap();
        project.write(&path, [&tool, &header[..], &section].concat());
        project.anchorite(&["tool", "sign", name]).ok();
    }
}
