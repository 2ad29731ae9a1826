//! MCP's tasks, with the official TypeScript client.

use anchorite_tests::{Background, Project, anchorite};

use crate::{listen, node};

#[test]
fn a_client_with_tasks_gets_a_pending_call_as_one() {
    let project = Project::starter();
    project.edit("anchorite.toml", "pending_seconds = 30", "pending_seconds = 1");
    project.add_puppet(&["fs.write.irrev=notes"]);
    let _booted = project.boot();
    let program = anchorite().display().to_string();
    let (_proxy, url) = listen(&project, "http");
    for server in [&[&program, "connect", "--cell", "stdio"][..], &[&url]] {
        let mut client = node("tasks.ts");
        client.args(server).current_dir(&project.root);
        let mut client = Background::start(client);
        assert!(client.next_json()["extensions"]["io.modelcontextprotocol/tasks"].is_object());
        assert_eq!(client.next_json()["result"]["content"][0]["text"], "quick\n");
        assert_eq!(client.next_json(), -32602);
        assert_eq!(client.next_json()["status"], "cancelled");
        assert_eq!(client.next_json()["status"], "working");

        let waiting = project.json(&["approvals"])["approvals"].take();
        assert_eq!((waiting.as_array().unwrap().len(), waiting[0]["key"].as_str()), (1, Some("b")));
        project.anchorite(&["approve", waiting[0]["id"].as_str().unwrap()]).ok();
        let task = client.next_json();
        assert_eq!(
            [&task["status"], &task["result"]["content"][0]["text"]],
            ["completed", "erased\n"]
        );
        assert!(task["result"]["_meta"]["anchorite/receipt"]["signature"].is_string());
    }
    project.log();
}
