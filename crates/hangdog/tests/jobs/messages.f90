! Rank 0 sends tag 41, and rank 1 waits for tag 42. MODULE is mpi or mpi_f08.
program messages
  use MODULE
  integer :: rank, word, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (rank == 0) call MPI_Send(word, 1, MPI_INTEGER, 1, 41, MPI_COMM_WORLD, error)
  if (rank == 1) call MPI_Recv(word, 1, MPI_INTEGER, 0, 42, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_Finalize(error)
end program
