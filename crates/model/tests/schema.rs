//! The committed schemas of `--json` are generated from the types that print it.

use hangdog_model::inventory::{Checkup, Listing};
use hangdog_model::{Status, Summary};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

fn is_current<T: JsonSchema>(name: &str) -> bool {
    let file = format!("{}/../../docs/{name}.schema.json", env!("CARGO_MANIFEST_DIR"));
    let schema = SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<T>();
    let current = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    if std::env::var_os("RENEW_SCHEMA").is_some() {
        std::fs::write(&file, &current).unwrap();
    }
    std::fs::read_to_string(file).unwrap() == current
}

#[test]
fn the_committed_schemas_are_current() {
    let current = [
        is_current::<Summary>("summary"),
        is_current::<Listing>("list"),
        is_current::<Checkup>("doctor"),
        is_current::<Status>("status"),
    ];
    assert_eq!(current, [true; 4], "renew them with `RENEW_SCHEMA=1 cargo test --workspace --test schema`");
}
