#include "cli/program.h"

int main(int count, char** arguments) {
  return forevec::cli::run_program({arguments + 1, arguments + count});
}
