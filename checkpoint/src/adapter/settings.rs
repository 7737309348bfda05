//! `adapter_config.json`: the rank and scale of each module's update.

use std::path::Path;

use d3pack_base::{Error, Result, files};
use fancy_regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

pub const MERGE_YOURSELF: &str =
    "merge it with PEFT's `merge_and_unload`, and convert the saved model with `--checkpoint`";

/// Keys that only steer training, or choose the modules that the tensors name anyway. PEFT adds a key with each
/// new variant, so any other key must be switched off.
const INERT: [&str; 22] = [
    "astra_config",
    "auto_mapping",
    "bias",
    "corda_config",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_dropout",
    "lora_ga_config",
    "megatron_config",
    "megatron_core",
    "peft_version",
    "qalora_group_size",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
];
/// The values of `init_lora_weights` that leave the base as it is, and the update a plain product.
const PLAIN_INITS: [&str; 3] = ["gaussian", "eva", "orthogonal"];
/// PEFT's default for both `r` and `lora_alpha`.
const DEFAULT: f64 = 8.0;

#[derive(Deserialize)]
struct Raw {
    peft_type: String,
    base_model_name_or_path: Option<String>,
    r: Option<f64>,
    lora_alpha: Option<f64>,
    use_rslora: Option<bool>,
    rank_pattern: Option<Map<String, Value>>,
    alpha_pattern: Option<Map<String, Value>>,
    modules_to_save: Option<Vec<String>>,
    init_lora_weights: Option<Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Debug)]
pub struct Settings {
    pub base: Option<String>,
    pub modules_to_save: Vec<String>,
    rank: PerModule,
    alpha: PerModule,
    is_rank_stabilised: bool,
}

/// A number with exceptions, of which the first that matches holds.
#[derive(Debug)]
struct PerModule {
    usual: f64,
    exceptions: Vec<(Regex, f64)>,
}

impl Settings {
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let raw: Raw = files::parse_json(bytes, &path.display().to_string())?;
        let settings = || {
            raw.refuse_variants()?;
            Ok(Self {
                base: raw.base_model_name_or_path,
                modules_to_save: raw.modules_to_save.unwrap_or_default(),
                rank: PerModule::new(raw.r, raw.rank_pattern, "rank_pattern")?,
                alpha: PerModule::new(raw.lora_alpha, raw.alpha_pattern, "alpha_pattern")?,
                is_rank_stabilised: raw.use_rslora.unwrap_or_default(),
            })
        };
        settings().map_err(|error: Error| error.at(format!("`{}`", path.display())))
    }

    /// The rank and the scale of the module at this path in the model that PEFT wrapped.
    pub fn of_module(&self, module: &str) -> Result<(usize, f32)> {
        let rank = self.rank.of(module)?;
        let alpha = self.alpha.of(module)?;
        let scale = (alpha / if self.is_rank_stabilised { rank.sqrt() } else { rank }) as f32;
        if rank < 1.0 || rank.fract() != 0.0 || !scale.is_finite() {
            let message = format!("`{module}` cannot have the rank {rank} with the alpha {alpha:e}");
            return Err(invalid(message));
        }
        Ok((rank as usize, scale))
    }
}

impl Raw {
    fn refuse_variants(&self) -> Result<()> {
        let refuse = |what: String| {
            Err(Error::input(format!("{what}, but d3pack merges only plain LoRA and rsLoRA"))
                .with_hint(MERGE_YOURSELF))
        };
        if self.peft_type != "LORA" {
            return refuse(format!("`peft_type` is {:?}", self.peft_type));
        }
        match self.others.iter().find(|(key, value)| !INERT.contains(&key.as_str()) && is_on(value)) {
            Some((key, _)) if key == "use_dora" => return refuse("`use_dora` asks for DoRA".into()),
            Some((key, _)) => return refuse(format!("`{key}` is set")),
            None => {}
        }
        match self.init_lora_weights.as_ref().and_then(Value::as_str) {
            Some(start) if !PLAIN_INITS.contains(&start.to_lowercase().as_str()) => {
                Err(Error::input(format!(
                    "`init_lora_weights` is {start:?}, so the update may not be one of the unchanged base"
                ))
                .with_hint(format!(
                    "save it as a plain LoRA with PEFT's `path_initial_model_for_weight_conversion`, or {MERGE_YOURSELF}"
                )))
            }
            _ => Ok(()),
        }
    }
}

fn is_on(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
        _ => true,
    }
}

impl PerModule {
    fn new(usual: Option<f64>, patterns: Option<Map<String, Value>>, key: &str) -> Result<Self> {
        let exception = |(pattern, value): (String, Value)| {
            let fault = |what: String| invalid(format!("`{key}` has {pattern:?}, {what}"));
            // As in PEFT, a pattern must match the path's end, from its start or from a dot.
            let regex = Regex::new(&format!(r"^(?:.*\.)?(?:{pattern})$"))
                .map_err(|cause| fault(format!("which is not a regular expression: {cause}")))?;
            Ok((regex, value.as_f64().ok_or_else(|| fault(format!("whose value {value} is not a number")))?))
        };
        let exceptions = patterns.into_iter().flatten().map(exception).collect::<Result<_>>()?;
        Ok(Self { usual: usual.unwrap_or(DEFAULT), exceptions })
    }

    fn of(&self, module: &str) -> Result<f64> {
        for (regex, value) in &self.exceptions {
            let fault = |cause| invalid(format!("a pattern cannot be tried on `{module}`: {cause}"));
            if regex.is_match(module).map_err(fault)? {
                return Ok(*value);
            }
        }
        Ok(self.usual)
    }
}

fn invalid(message: String) -> Error {
    Error::input(message).with_hint("restore the adapter_config.json that PEFT saved with these tensors")
}
