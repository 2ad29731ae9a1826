//! Strangers who want more connections than there are do not keep a valid client out.

use std::time::Duration;

use anchorite_tests::raw::{Raw, block_on, dial, vitals};
use anchorite_tests::{PATIENCE, Project, eventually};
use futures_util::future::join_all;
use tokio::io::AsyncReadExt as _;
use tokio::time::timeout;

use crate::crowd::{Crowd, Nuisance, allow_many_connections, greeting};
use crate::{Owner, agent};

const HELLO: &str = r#"{"text":"hello"}"#;

#[test]
fn alone_no_crowd_without_a_key_locks_out_an_agent_or_a_principal() {
    let project = Project::starter();
    let (booted, cell) = (project.boot(), project.new_cell("agent"));
    block_on(async {
        let places = vitals(&project, &booted).await.connections;
        let mut regular = Raw::for_cell(&cell).await;
        regular.call("echo", HELLO).await;
        for nuisance in Nuisance::ALL {
            let start = std::time::Instant::now();
            // More than the gateway has places for, and than TCP can keep waiting besides.
            let crowd = Crowd::gather(&booted.url, nuisance, places + 200);
            eventually("the gateway is full", || (crowd.thrown_out() >= 20).then_some(()));
            let full = start.elapsed();
            let newcomers = (0..3).map(|_| async {
                agent(&cell).await.call("echo", HELLO, None, |_| ()).await.unwrap().text
            });
            let (answers, _) =
                tokio::join!(join_all(newcomers), Owner::connect(&project, &cell.endpoint));
            assert_eq!(answers, ["hello"; 3], "{nuisance:?}");
            assert_eq!(regular.call("echo", HELLO).await["content"][0]["text"], "hello");
            let (waited, thrown_out) = (start.elapsed() - full, crowd.thrown_out());
            println!(
                "{nuisance:?}: full after {full:.1?}, served after {waited:.1?} more; {thrown_out} thrown out of {places} places"
            );
        }
    });
}

#[test]
fn one_connection_too_many_costs_the_oldest_of_the_crowd_and_no_other() {
    allow_many_connections();
    let project = Project::starter();
    let (booted, cell) = (project.boot(), project.new_cell("agent"));
    block_on(async {
        let mut owner = Raw::for_principal(&booted.url, &crate::owner_key(&project)).await;
        let places = owner.vitals().await.connections;
        // It is the oldest stranger, as a client is that takes its time over the evidence.
        let mut slow = Raw::stranger(&booted.url).await.unwrap();
        let mut gather = async |members| {
            let mut crowd = Vec::new();
            for _ in 0..members {
                crowd.push(dial(&booted.url).await.unwrap());
                if crowd.len() % 8 == 0 {
                    // A burst that overran the backlog would be accepted out of order.
                    owner.vitals().await;
                }
            }
            crowd
        };
        let mut crowd = gather(places - 3).await;
        let is_open = |stream: &tokio::net::TcpStream| {
            stream.try_read(&mut [0]).is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
        };
        let mut last = Raw::for_cell(&cell).await;
        last.call("echo", HELLO).await;
        assert!(crowd.iter().all(is_open));

        let mut extra = Raw::for_cell(&cell).await;
        extra.call("echo", HELLO).await;
        assert_eq!(timeout(PATIENCE, crowd[0].read(&mut [0])).await.unwrap().unwrap(), 0);
        assert!(crowd[1..].iter().all(is_open));

        // A silent crowd that keeps coming pushes out only its own, though they never close their side.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let mut later = gather(places + 50).await;
        assert_eq!(timeout(PATIENCE, later[0].read(&mut [0])).await.unwrap().unwrap_or(0), 0);
        slow = slow.holding(&cell);
        assert_eq!(slow.call("echo", HELLO).await["content"][0]["text"], "hello");
    });
}

#[test]
#[ignore = "slow"]
fn slow_a_stranger_or_a_slow_body_is_closed_in_the_end_and_an_idle_agent_is_not() {
    let project = Project::starter();
    let (booted, cell) = (project.boot(), project.new_cell("agent"));
    block_on(async {
        let (mut idle, mut slow) = (Raw::for_cell(&cell).await, Raw::for_cell(&cell).await);
        idle.call("echo", HELLO).await;
        slow.send(slow.head("POST /mcp", "Content-Length: 100\r\n")).await.unwrap();
        let greeting = greeting().await;
        let strangers = Nuisance::ALL.map(|nuisance| nuisance.commit(&booted.url, &greeting));
        timeout(PATIENCE, async { tokio::join!(join_all(strangers), slow.closed()) })
            .await
            .unwrap();
        assert_eq!(idle.call("echo", HELLO).await["content"][0]["text"], "hello");
    });
}
