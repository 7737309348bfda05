//! Keeps `schemas/` in step with the types. Only tests link `schemars`.

use std::path::Path;

use d3pack_base::files;
use schemars::schema_for;

use crate::BundleConfig;
use crate::format::{Entry, Index, TensorMap};

#[test]
fn the_published_schemas_are_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../schemas");
    for (name, schema) in [
        ("registry", schema_for!(Entry)),
        ("index", schema_for!(Index)),
        ("coreml_config", schema_for!(BundleConfig)),
        ("tensors", schema_for!(TensorMap)),
    ] {
        let path = folder.join(format!("{name}.schema.json"));
        let current = files::json_bytes(&schema);
        if files::env_path("D3PACK_UPDATE").is_some() {
            std::fs::write(&path, &current).unwrap();
        }
        assert!(std::fs::read(&path).unwrap() == current, "{name} is stale; D3PACK_UPDATE=1 rewrites it");
    }
}
