//! `d3pack completions`.

use clap::{Args, Command, ValueEnum};
use clap_complete::Shell;
use d3pack_base::Result;
use d3pack_terminal as terminal;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell that will read the script
    #[arg(value_enum)]
    shell: Shell,
    /// The program to complete
    #[arg(value_enum, default_value = "d3pack")]
    program: Program,
}

const EXAMPLES: &str = "Examples:
  source <(d3pack completions bash)
  d3pack completions zsh d3run > ~/.zfunc/_d3run
  d3pack completions fish > ~/.config/fish/completions/d3pack.fish";

#[derive(Clone, Copy, ValueEnum)]
enum Program {
    D3pack,
    D3run,
}

impl Completions {
    pub fn run(self, d3pack: Command) -> Result<()> {
        let mut command = match self.program {
            Program::D3pack => d3pack,
            Program::D3run => d3pack_host::command(),
        };
        // The generator panics when it cannot write, as to a closed pipe.
        let name = command.get_name().to_owned();
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        terminal::print(String::from_utf8_lossy(&script).trim_end())
    }
}
