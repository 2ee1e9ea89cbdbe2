//! The committed schema of `--json` is generated from the types that print it.

use hangdog_model::Summary;
use schemars::generate::SchemaSettings;

const SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/summary.schema.json");

#[test]
fn the_committed_schema_is_current() {
    let schema = SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Summary>();
    let current = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    if std::env::var_os("RENEW_SCHEMA").is_some() {
        std::fs::write(SCHEMA, &current).unwrap();
    }
    let is_current = std::fs::read_to_string(SCHEMA).unwrap() == current;
    assert!(is_current, "renew it with `RENEW_SCHEMA=1 cargo test --workspace --test schema`");
}
