/* An MPI program that initializes, reduces and finalizes. Its first argument adds one thing:
 *
 *   spawn           the job spawns two children and reduces with them
 *   early-exit      rank 1 exits with 0 before MPI_Init
 *   usage           every rank returns 1 straight after MPI_Init
 *   assert | segv | abort | desert    rank 1 fails so after MPI_Init, while the others reduce
 *   sleep | compute | pingpong SECONDS    ranks are busy so, with no PMI call
 *   ireduce         each rank in turn is the root of nonblocking reductions of many sizes
 *   deadlock        every rank receives what nobody sends
 */
#include <assert.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int total(int value, MPI_Comm comm)
{
    int sum;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static void compute(int seconds)
{
    volatile unsigned state = 1;
    for (time_t start = time(NULL); time(NULL) - start <= seconds;)
        for (int i = 0; i < 10000000; i++)
            state = state * 69069 + 1;
}

static void pingpong(int rank, int seconds)
{
    time_t start = time(NULL);
    for (int more = 1; more && rank < 2;) {
        if (rank == 0) {
            more = time(NULL) - start <= seconds;
            MPI_Send(&more, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        }
        MPI_Recv(&more, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(&more, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
}

static void ireduce(int rank, int size)
{
    static int in[1 << 14], out[1 << 14];
    for (int root = 0; root < size; root++)
        for (int count = 1; count <= 1 << 14; count *= 128) {
            MPI_Request request;
            for (int i = 0; i < count; i++)
                in[i] = i + rank;
            MPI_Ireduce(in, out, count, MPI_INT, MPI_SUM, root, MPI_COMM_WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            for (int i = 0; i < count && rank == root; i++)
                assert(out[i] == i * size + size * (size - 1) / 2);
        }
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    int seconds = argc > 2 ? atoi(argv[2]) : 0, rank, size;
    MPI_Comm others;

    if (!strcmp(mode, "early-exit") && !strcmp(getenv("PMI_RANK"), "1"))
        return 0;
    MPI_Init(&argc, &argv);
    if (!strcmp(mode, "usage"))
        return 1;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&others);

    if (!strcmp(mode, "spawn"))
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    if (!strcmp(mode, "assert"))
        assert(rank != 1);
    if (!strcmp(mode, "desert") && rank == 1)
        return 0;
    if (!strcmp(mode, "segv") && rank == 1)
        raise(SIGSEGV);
    if (!strcmp(mode, "abort") && rank == 1)
        MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(mode, "sleep") && rank == 1)
        sleep(seconds);
    if (!strcmp(mode, "compute") && rank == 1)
        compute(seconds);
    if (!strcmp(mode, "pingpong"))
        pingpong(rank, seconds);
    if (!strcmp(mode, "ireduce"))
        ireduce(rank, size);
    if (!strcmp(mode, "deadlock"))
        MPI_Recv(&seconds, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    int sum = total(rank, MPI_COMM_WORLD);
    if (others != MPI_COMM_NULL) {
        int remote = total(1, others);
        if (rank == 0)
            printf("a job of %d met a job of %d\n", size, remote);
        MPI_Comm_disconnect(&others);
    } else if (rank == 0) {
        printf("the ranks add up to %d\n", sum);
    }
    MPI_Finalize();
    return sum != size * (size - 1) / 2;
}
