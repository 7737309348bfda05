//! An evaluation as one self-contained page, with no script and no external resource. `templates/` has its markup.

use askama::Template;

use crate::metrics::{Evaluated, OptionScores, QuestionScores, Threshold, option_text};
use crate::table::percent;

/// Of each. More would make the page too long to use; the JSON has them all.
const QUESTIONS_DRAWN: usize = 30;
const OPTIONS_DRAWN: usize = 20;
const CASES_LISTED: usize = 1000;

#[derive(Template)]
#[template(path = "evaluation.html")]
struct Page<'a> {
    all: &'a Evaluated,
}

impl Evaluated {
    pub fn html(&self) -> String {
        Page { all: self }.to_string()
    }
}

impl Page<'_> {
    /// The places of the options to draw: those that are most often the label or the answer.
    fn drawn(&self, question: &QuestionScores) -> Vec<usize> {
        let uses = |place: usize| {
            question.options[place].support + question.confusion.iter().map(|row| row[place]).sum::<usize>()
        };
        let mut places: Vec<_> = (0..question.options.len()).collect();
        places.sort_by_key(|&place| std::cmp::Reverse(uses(place)));
        places.truncate(OPTIONS_DRAWN);
        places.sort_unstable();
        places
    }

    /// Those whose thresholds are worth a chart. A noul's `false` mirrors its `true`.
    fn curves<'a>(&self, question: &'a QuestionScores) -> Vec<&'a OptionScores> {
        let options = self.drawn(question).into_iter().map(|place| &question.options[place]);
        options.filter(|own| own.support > 0 && own.option != false).collect()
    }

    /// A cell's share of its row, as the strength of its colour in percent.
    fn shade(&self, row: &[usize], column: &usize) -> usize {
        if row[*column] == 0 { 0 } else { 12 + 38 * row[*column] / row.iter().sum::<usize>() }
    }

    /// A point of the unit square in a chart.
    fn point(&self, across: &f64, up: &f64) -> (String, String) {
        (format!("{:.1}", 44.0 + 280.0 * across), format!("{:.1}", 166.0 - 156.0 * up))
    }

    /// The precision's points and the recall's, each under its class.
    fn lines(&self, option: &OptionScores) -> [(&'static str, Vec<(String, String)>); 2] {
        let line = |value: fn(&Threshold) -> Option<f64>| {
            option.thresholds.iter().filter_map(|at| Some(self.point(&at.threshold, &value(at)?))).collect()
        };
        [("found", line(|at| at.precision)), ("expected", line(|at| at.recall))]
    }

    fn verdicts(&self) -> Vec<(String, Vec<String>)> {
        self.all.verdicts(str::to_owned)
    }

    fn cell_tag(&self, row: &usize) -> &'static str {
        if *row == 0 { "th" } else { "td" }
    }

    fn percent(&self, share: &Option<f64>) -> String {
        percent(*share)
    }
}
