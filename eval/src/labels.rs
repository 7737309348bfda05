//! Reading cases' right answers.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use d3pack_base::text::{folded, is_one_slip_apart};
use d3pack_base::{Error, Result, text};
use d3pack_runtime::Request;
use d3pack_sheets::Questions;
use d3pack_sheets::spelling::{boolean, find, is_label, levels, options, spelled};
use serde_json::{Map, Value};

use crate::cases::{Case, Cases, Label, content, require_valid};

const GOLD_HINT: &str = r#"a label is a choice's key, true or false, or a score's level by its text or its number from 0, as in "gold": {"team": "billing", "urgent": true, "severity": 2}; leave out one that is not known"#;
const LEVELS_HINT: &str = "label each case with its level's text; a number is a level's place from 0, and is taken only if some label is 0";
/// Whole requests are written to our format, which counts from 0, and one or two labels need not show it.
const FEWEST_DOUBTED: usize = 3;
/// A question with more labels than this must show by itself where they count from.
const MOST_VOUCHED_FOR: usize = 9;

/// What the labels of one question, over the whole file, show about how they are written.
#[derive(Clone, Copy, Default)]
struct Usage {
    /// A score's labels that can only be a level's number, and those that can only be a level's text.
    numbers: usize,
    texts: usize,
    has_zero: bool,
    /// Some label is not one of the two that Access writes, -1 and 0.
    has_other: bool,
}

type Usages = BTreeMap<String, Usage>;

/// Reads every case, or lists the lines that are wrong. Unless `is_scored`, no label is needed.
pub fn read(path: &Path, questions: Option<&Questions>, is_scored: bool) -> Result<Cases> {
    let unchecked = Cases::unchecked(path, &content(path)?, questions)?;
    let usages = usages(&unchecked.cases);
    let mut latest = BTreeMap::<_, Arc<[_]>>::new();
    let mut file = unchecked.checked(|request| {
        if is_scored {
            require_options(request)?;
        }
        let mut labels = labels(request, &usages)?;
        // One copy serves all the cases that have the same options.
        for Label { question, options, .. } in &mut labels {
            match latest.get(question) {
                Some(same) if same == options => *options = Arc::clone(same),
                _ => drop(latest.insert(question.clone(), options.clone())),
            }
        }
        Ok(labels)
    })?;
    let in_file = |error: Error| error.at(format!("`{}`", path.display()));
    require_counted_from_zero(&usages, questions).map_err(in_file)?;
    if is_scored {
        require_labels(&file, questions).map_err(in_file)?;
        file.warnings.extend(unlabelled(&file.cases));
    }
    Ok(file)
}

fn usages(cases: &[Case]) -> Usages {
    let mut usages = Usages::new();
    for Case { request, .. } in cases {
        for (id, given) in given_labels(request).unwrap_or_default() {
            let (number, text) = levels(&given, &request.question(&id));
            let usage = usages.entry(id).or_default();
            usage.numbers += usize::from(number.is_some() && text.is_none());
            usage.texts += usize::from(text.is_some() && number.is_none());
            usage.has_zero |= number == Some(0);
            usage.has_other |= !given.is_null() && !["", "-1", "0"].contains(&&*spelled(&given));
        }
    }
    usages
}

/// Levels that are numbered from 1 would each be scored as the next.
fn require_counted_from_zero(usages: &Usages, questions: Option<&Questions>) -> Result<()> {
    let shared = questions.map(Questions::ids).unwrap_or_default();
    // Cases that bring their own questions may label each only once, so those vouch for each other.
    let own = usages.iter().filter(|(id, _)| !shared.contains(&id.as_str())).map(|(_, usage)| usage);
    let are_own_sure = own.clone().any(|usage| usage.has_zero)
        || own.map(|usage| usage.numbers).sum::<usize>() < FEWEST_DOUBTED;
    let is_doubted = |(id, usage): &(&String, &Usage)| {
        let stands_alone = shared.contains(&id.as_str()) || usage.numbers > MOST_VOUCHED_FOR;
        usage.numbers > 0 && !if stands_alone { usage.has_zero } else { are_own_sure }
    };
    usages.iter().find(is_doubted).map_or(Ok(()), |(id, _)| {
        Err(Error::input(format!("no label of {id:?} is 0, so its levels may count from 1 or from 0"))
            .with_hint(LEVELS_HINT))
    })
}

fn require_options(request: &Request) -> Result<()> {
    request.question_ids().find(|id| request.locates(id)).map_or(Ok(()), |id| {
        let kind = &request.question(id)["type"];
        Err(Error::input(format!("the question {id:?} is a {kind}, which has no right option to score"))
            .with_hint("keep only choice, noul and score questions; `d3run ask --draw` shows boxes"))
    })
}

/// The warnings of unused keys, which may show where the labels are.
fn clues(file: &Cases) -> String {
    file.warnings.iter().map(|warning| format!("; {warning}")).collect()
}

/// A question that no case even names is more likely misspelt than unlabelled.
pub fn require_named(file: &Cases, questions: Option<&Questions>) -> Result<()> {
    let cases = &file.cases;
    let is_named = |id: &str| {
        let names = |case: &Case| given_labels(&case.request).is_ok_and(|given| given.contains_key(id));
        cases.iter().any(names) || cases.iter().all(|case| case.request.question(id).is_null())
    };
    if let Some(id) = questions.into_iter().flat_map(Questions::ids).find(|id| !is_named(id)) {
        return Err(Error::input(format!(
            "no column or label is called {id:?}, which is one of the questions{}",
            clues(file)
        ))
        .with_hint("name its labels after it, give it an empty column, or take it out of the questions"));
    }
    Ok(())
}

fn require_labels(file: &Cases, questions: Option<&Questions>) -> Result<()> {
    require_named(file, questions)?;
    match file.cases.iter().flat_map(|case| &case.labels).any(|label| label.gold.is_some()) {
        true => Ok(()),
        false => Err(Error::input(format!("no case has a label{}", clues(file))).with_hint(GOLD_HINT)),
    }
}

fn unlabelled(cases: &[Case]) -> Option<String> {
    let labels = cases.iter().flat_map(|case| &case.labels);
    let count = labels.clone().filter(|label| label.gold.is_none()).count();
    (count > 0).then(|| format!("{count} of {} questions have no label, and are not scored", labels.count()))
}

/// Those under `gold`, and any others under their questions' ids.
fn given_labels(request: &Request) -> Result<Map<String, Value>> {
    let gold = match request.extra("gold").unwrap_or_default() {
        Value::Object(gold) => gold,
        Value::Null => Map::new(),
        _ => return Err(Error::input("`gold` is not an object").with_hint(GOLD_HINT)),
    };
    let ids = request.question_ids().filter(|id| !matches!(*id, "id" | "gold"));
    Ok(ids.filter_map(|id| Some((id.into(), request.extra(id)?))).chain(gold).collect())
}

/// Refuses labels under a name that is almost `gold`, or almost that of a question that has none.
fn refuse_misspelt(request: &Request, given: &Map<String, Value>) -> Result<()> {
    for key in request.unused_keys().filter(|key| request.unknown_keys().any(|outer| outer == *key)) {
        let spelling = folded(key);
        let is_near = |name: &str| spelling == folded(name) || is_one_slip_apart(&spelling, &folded(name));
        let value = || request.extra(key).unwrap_or_default();
        let unlabelled = || request.question_ids().filter(|id| !given.contains_key(*id));
        let has_labels = || unlabelled().any(|id| !value()[id].is_null());
        let meant = match is_near("gold") || ["label", "labels", "expected", "answers"].contains(&&*spelling)
        {
            true if has_labels() => Some("gold"),
            _ => unlabelled().find(|id| is_near(id) && is_label(&value(), &request.question(id))),
        };
        if let Some(meant) = meant {
            return Err(Error::input(format!("`{key}` is not read, but may have been meant as `{meant}`"))
                .with_hint(format!("rename it `{meant}`, or remove it")));
        }
    }
    Ok(())
}

fn labels(request: &Request, usages: &Usages) -> Result<Vec<Label>> {
    require_valid(request)?;
    let gold = given_labels(request)?;
    if let Some((id, _)) = gold.iter().find(|(id, given)| !given.is_null() && request.question(id).is_null())
    {
        return Err(Error::input(format!("`gold` labels {id:?}, which is not one of the questions"))
            .with_hint(GOLD_HINT));
    }
    refuse_misspelt(request, &gold)?;
    let label = |id: &str| {
        let question = request.question(id);
        let options = options(&question);
        let given = gold
            .get(id)
            .filter(|given| !given.is_null() && !spelled(given).is_empty() && !options.is_empty());
        let position = |given: &Value| {
            position(given, &question, &options, usages[id]).map_err(|error| {
                Error::input(format!("the label of {id:?} is {given}, {error}"))
                    .with_hint(error.hint().unwrap_or(GOLD_HINT))
            })
        };
        Ok(Label { question: id.into(), gold: given.map(position).transpose()?, options: options.into() })
    };
    request.question_ids().map(label).collect()
}

fn position(given: &Value, question: &Value, options: &[Value], usage: Usage) -> Result<usize> {
    let not_one = || Error::input(format!("not one of {}", text::join(options, ", ")));
    match (question["type"].as_str(), levels(given, question)) {
        // Access writes true as -1. Beside any other way to say so, it is a data set's false or unknown.
        (Some("noul"), _) if usage.has_other && spelled(given) == "-1" => {
            Err(Error::input("which beside the question's other labels may be true, false or unknown")
                .with_hint("write true or false, and leave out a label that is not known"))
        }
        (Some("noul"), _) => boolean(given).map(usize::from).ok_or_else(not_one),
        // With levels "1" to "5", "2" could be either. Only the file's other labels can tell.
        (_, (Some(number), Some(text))) if number != text => match (usage.numbers, usage.texts) {
            (1.., 0) => Ok(number),
            (0, 1..) => Ok(text),
            _ => Err(Error::input("which is both one level's text and another's number from 0").with_hint(
                r#"give the levels texts that are not bare numbers, such as "2 stars", and label with those"#,
            )),
        },
        (Some("score"), (number, text)) => number.or(text).ok_or_else(|| not_one().with_hint(LEVELS_HINT)),
        _ => find(given, options).ok_or_else(not_one),
    }
}
