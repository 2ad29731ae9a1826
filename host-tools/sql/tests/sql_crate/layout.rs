//! The stored format, as both the host and the engine read it.

use anchorite_sql::layout::{Error, join, split};
use anchorite_sql::{Database, is_sqlite_file};
use rusqlite::Connection;
use serde_json::json;

use crate::rig::{Collection, assert_has};

#[test]
fn version_1_is_a_header_and_blocks_of_64_kib() {
    let file = Vec::from_iter((0..=255).cycle().take(65_537));
    let objects = [
        ("sqlite".to_owned(), br#"{"format":"sqlite","version":1,"bytes":65537}"#.to_vec()),
        ("sqlite/00000000".to_owned(), file[..65_536].to_vec()),
        ("sqlite/00000001".to_owned(), vec![0]),
    ];
    assert!(split(&file).eq(objects.clone()));
    assert!(join(objects) == Ok(Some(file)));
    assert_eq!(join([]), Ok(None));
}

#[test]
fn both_readers_refuse_what_is_not_a_whole_database_of_their_version() {
    let block = "sqlite/00000001";
    let newer = br#"{"format":"sqlite","version":2}"#;
    for (key, value, error, message) in [
        ("sqlite", Some(&newer[..]), Error::Version(2), "layout version 2"),
        ("sqlite", Some(&b"a note"[..]), Error::PlainObject("sqlite".into()), "holds no database"),
        (block, Some(&b"short"[..]), Error::Damaged(block.into()), "damaged"),
        (block, None, Error::Damaged(block.into()), "damaged"),
    ] {
        let mut shop = Collection::made_by("CREATE TABLE t AS SELECT zeroblob(200000)");
        shop.0.remove(key);
        shop.0.extend(value.map(|value| (key.into(), value.into())));
        assert_has(&shop.refusal("SELECT * FROM t"), message);
        assert_eq!(join(shop.0), Err(error));
    }
    for key in ["a", "sqlite.txt", "z"] {
        let mut shop = Collection::made_by("CREATE TABLE t (a)");
        shop.0.insert(key.into(), Vec::new());
        assert_eq!(join(shop.0), Err(Error::PlainObject(key.into())));
    }
}

#[test]
fn a_file_is_copied_with_its_write_ahead_log_and_without_what_was_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in use?.db");
    let writer = Connection::open(&path).unwrap();
    let sql = "PRAGMA encoding = 'UTF-16'; PRAGMA journal_mode = WAL; CREATE TABLE t (a);
               INSERT INTO t VALUES (CAST(x'ababababab' AS BLOB)), ('é'); DELETE FROM t WHERE rowid = 1";
    writer.execute_batch(sql).unwrap();
    assert!(is_sqlite_file(&path));

    let file = Database::copy_file(&path).unwrap();
    assert!(!file.windows(5).any(|bytes| bytes == [0xab; 5]));
    let shop = Collection(split(&file).collect());
    assert_eq!(shop.rows("SELECT rowid, a FROM t"), json!([[2, "é"]]));
}
