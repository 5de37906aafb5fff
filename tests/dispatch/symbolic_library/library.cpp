// Stands for a libtorch that was linked with -Bsymbolic: it calls its own function directly.
extern "C" {

[[gnu::noinline]] int symbolic_answer() { return 1; }
int ask_for_symbolic_answer() { return symbolic_answer(); }
}
