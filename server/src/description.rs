//! What the server says about its model.

use d3pack_registry::decision::QuestionType;
use d3pack_runtime::{EngineWatch, Model, limits};
use serde_json::{Value, json};

use crate::{Schema, Settings};

/// The bodies of the two `GET` routes, and what else the routes must know.
#[derive(Default)]
pub struct Description {
    health: Value,
    engine: Option<EngineWatch>,
    pub models: Value,
    pub shares_state: bool,
}

impl Description {
    /// The route needs no key, so a failure's detail, which may name files, is left out.
    pub fn health(&self) -> Value {
        let mut health = self.health.clone();
        if let Some(engine) = self.engine.as_ref().map(EngineWatch::get) {
            health["engine"] = json!({
                "backend": engine.backend, "compute_units": engine.compute_units,
                "is_fallback": engine.is_fallback, "reason": engine.reason,
            });
        }
        health
    }

    pub fn of(served: &Model, settings: &Settings) -> Self {
        let prompter = served.prompter();
        let config = prompter.config();
        let max_input_tokens = prompter.max_input_tokens();
        let sees = !config.vision_buckets.is_empty();
        let modalities: &[&str] = if sees { &["text", "image", "video"] } else { &["text"] };
        let extra = &config.d3pack.decision.question_types;
        let shares_state = config.d3pack.attention_mode.shares_state();
        let answers = |kind| sees && shares_state && extra.contains(&kind);
        let types = match (answers(QuestionType::Box), answers(QuestionType::Track)) {
            (false, false) => "choice, noul and score",
            (true, false) => "choice, noul, score and box",
            (false, true) => "choice, noul, score and track",
            (true, true) => "choice, noul, score, box and track",
        };
        let mut model = json!({
            "name": config.model_name,
            "description": format!("A Decision 3.0 model that answers {types} questions"),
            "max_input_tokens": max_input_tokens,
            "modalities": modalities,
        });
        if sees {
            model["image_max_pixels"] = config.image.max_pixels.into();
            model["video"] = json!({
                "fps": limits::VIDEO_FRAMES_PER_SECOND,
                "max_frames": limits::MAX_SAMPLED_FRAMES,
                "max_pixels_per_frame": limits::MAX_SAMPLED_FRAME_PIXELS,
                "max_tokens_per_request": limits::MAX_VIDEO_TOKENS,
                "max_bytes": limits::SERVER_MEDIA.video_bytes,
            });
        }
        if let Schema::Standard { released } = settings.schema {
            let day = &humantime::format_rfc3339(released.max(std::time::UNIX_EPOCH)).to_string()[..10];
            model = json!({"name": model["name"], "description": model["description"], "release_date": day});
        }
        let health = json!({
            "status": "ready",
            "model": config.model_name,
            "max_input_tokens": max_input_tokens,
            "modalities": modalities,
            "authentication": settings.key.is_some(),
        });
        Self { health, engine: Some(served.watch_engine()), models: json!({"models": [model]}), shares_state }
    }
}
