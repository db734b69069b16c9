// first-calls PROGRAM SHIFT COMMAND... runs the command, and prints which functions of the program each process calls.
//
// Standard input has the functions' addresses, and SHIFT is how far the code's addresses are from its place in the file.
// Each function gets a breakpoint in that file, so give it a copy. It is for Linux on x86-64.

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BREAKPOINT = 0xcc };

static unsigned char *original;
static long shift, size;

static void plant(const char *program) {
  int file = open(program, O_RDWR);
  size = lseek(file, 0, SEEK_END);
  original = malloc(size);
  if (file < 0 || !original || pread(file, original, size, 0) != size) err(1, "%s", program);
  unsigned char *code = mmap(NULL, size, PROT_WRITE, MAP_SHARED, file, 0);
  if (code == MAP_FAILED) err(1, "%s", program);
  for (long address; scanf("%lx", &address) == 1;) code[address - shift] = BREAKPOINT;
  munmap(code, size);
  close(file);
}

static void first_word(pid_t thread, const char *name, char word[static 32]) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", thread, name);
  FILE *file = fopen(path, "r");
  if (!file || fscanf(file, "%31s", word) != 1) err(1, "%s", path);
  fclose(file);
}

// Prints the breakpoint at which a thread has stopped, and takes it out of that process.
static void step_over(pid_t thread) {
  struct user_regs_struct registers;
  char name[32], first_mapping[32];
  if (ptrace(PTRACE_GETREGS, thread, 0, &registers)) return;
  first_word(thread, "comm", name);
  first_word(thread, "maps", first_mapping);
  long at = --registers.rip, address = at - strtol(first_mapping, NULL, 16);
  if (address < shift || address - shift >= size) errx(1, "%s has stopped outside the program", name);
  printf("%s %016lx\n", name, address);
  long word = ptrace(PTRACE_PEEKTEXT, thread, at, 0);
  ptrace(PTRACE_POKETEXT, thread, at, (word & ~0xffL) | original[address - shift]);
  ptrace(PTRACE_SETREGS, thread, 0, &registers);
}

int main(int count, char **words) {
  if (count < 4) errx(2, "usage: first-calls PROGRAM SHIFT COMMAND...");
  shift = atol(words[2]);
  plant(words[1]);
  pid_t child = fork();
  if (child == 0) {
    raise(SIGSTOP);
    execvp(words[3], words + 3);
    err(1, "%s", words[3]);
  }
  int status, outcome = 1;
  long follow = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
  if (waitpid(child, &status, WUNTRACED) < 0 || ptrace(PTRACE_SEIZE, child, 0, follow)) err(1, "cannot trace");
  kill(child, SIGCONT);
  for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
    int signal = WIFSTOPPED(status) && status >> 16 == 0 ? WSTOPSIG(status) : 0;
    if (signal == SIGTRAP) step_over(thread);
    if (WIFSTOPPED(status)) ptrace(PTRACE_CONT, thread, 0, signal == SIGTRAP ? 0 : signal);
    else if (thread == child) outcome = status != 0;
  }
  return outcome;
}
